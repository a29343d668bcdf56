package sqldb

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// TablesOf lists the tables of an embedded database, which are all that a copy holds.
func TablesOf(q Conn) (names []string, err error) {
	err = q.Each(func(rows *sql.Rows) (bool, error) {
		var name string
		err := rows.Scan(&name)
		names = append(names, name)
		return true, err
	}, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name`)
	return names, err
}

// ErrNotEmpty reports a store that cannot take a copy of another.
var ErrNotEmpty = errors.New("the store is not empty")

// CopyTables fills an empty database from another, and returns the number of rows. One of the two is embedded.
func CopyTables(to, from Conn) (total int64, err error) {
	lister := from
	if from.remote != nil {
		lister = to
	}
	tables, err := TablesOf(lister)
	if err != nil {
		return 0, err
	} else if err := to.Exec(`DELETE FROM logs WHERE id = 'site' AND size = 0`); err != nil {
		return 0, err
	}
	for _, table := range tables {
		if used, err := to.Get(`SELECT 1 FROM `+table+` LIMIT 1`, nil, new(int)); err != nil {
			return 0, err
		} else if used {
			return 0, fmt.Errorf("%w: it has %s", ErrNotEmpty, table)
		}
	}
	for _, table := range tables {
		var copied, arrived int64
		if copied, err = copyTable(to, from, table); err == nil {
			err = to.Row(`SELECT count(*) FROM ` + table).Scan(&arrived)
		}
		if err == nil && arrived != copied {
			err = fmt.Errorf("%d of %d rows arrived", arrived, copied)
		}
		if err != nil {
			return 0, fmt.Errorf("copy the table %s: %w", table, err)
		}
		total += copied
	}
	if to.remote != nil {
		err = to.Exec(`SELECT setval(pg_get_serial_sequence('feed', 'id'), max(id)) FROM feed`)
	}
	return total, err
}

func copyTable(to, from Conn, table string) (copied int64, err error) {
	const mostValues, mostBytes = 600, 4 << 20 // of one statement
	var (
		columns []string
		values  []any
		size    int
	)
	insert := func() error {
		if len(values) == 0 {
			return nil
		}
		err := to.Exec(insertion(table, columns, len(values)), values...)
		values, size = values[:0], 0
		return err
	}
	err = from.Each(func(rows *sql.Rows) (_ bool, err error) {
		if columns, err = rows.Columns(); err != nil {
			return false, err
		}
		row, into := make([]any, len(columns)), make([]any, len(columns))
		for i := range row {
			into[i] = &row[i]
		}
		if err := rows.Scan(into...); err != nil {
			return false, err
		}
		for _, value := range row {
			text, _ := value.(string)
			blob, _ := value.([]byte)
			size += len(text) + len(blob)
		}
		values, copied = append(values, row...), copied+1
		if len(values) < mostValues && size < mostBytes {
			return true, nil
		}
		return true, insert()
	}, `SELECT * FROM `+table)
	if err != nil {
		return 0, err
	}
	return copied, insert()
}

func insertion(table string, columns []string, values int) string {
	var query strings.Builder
	fmt.Fprintf(&query, "INSERT INTO %s (%s) VALUES ($1", table, strings.Join(columns, ", "))
	for i := 1; i < values; i++ {
		between := ", "
		if i%len(columns) == 0 {
			between = "), ("
		}
		fmt.Fprintf(&query, "%s$%d", between, i+1)
	}
	return query.String() + ")"
}
