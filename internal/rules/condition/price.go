package condition

import (
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// A price pays for a call, given its arguments with the receiver first. They
// may be of any type. It does no more work than it has paid for.
type price func(m *meter, args []ref.Val)

// prices has a row for each function that a condition can call. A function
// without one is refused at load. A nil price means that the work does not
// depend on the arguments, so the step that each node costs covers it.
var prices = byName([]priceRow{
	{`!_ -_ _&&_ _||_ _?_:_ _%_ _-_ _*_ _/_ mixed_-_ mixed_*_ mixed_/_ @not_strictly_false __not_strictly_false__
		dyn type first last or orValue value optional.of optional.ofNonZeroValue optional.none _?._`, nil},
	{"matches", nil}, // see matchCall
	{"_[_] _[?_]", payForKey},
	{"_==_ _!=_ hasValue", payForEquality},
	{"_<_ _<=_ _>_ _>=_ startsWith endsWith", payForShorter},
	{"@in _in_ in", payForMembership},
	{"_+_ mixed_+_", payForConcatenation},
	{"size trim", payForScan},
	{"bool int uint double duration timestamp", payForParse},
	{"string bytes", payForCopy},
	{"charAt", payForCharacters},
	{"lowerAscii upperAscii reverse substring", payForRewrite},
	{"strings.quote", payForQuote},
	{"contains", payForSearch},
	{"indexOf lastIndexOf", payForIndexOf},
	{"replace", payForReplace},
	{"split", payForSplit},
	{"join", payForJoin},
	{"format", payForFormat},
	{"optional.unwrap unwrapOpt", payForUnwrap},
	{`getFullYear getMonth getDate getDayOfMonth getDayOfWeek getDayOfYear
		getHours getMinutes getSeconds getMilliseconds`, payForTimeZone},
})

type priceRow struct {
	functions string
	price     price
}

func byName(rows []priceRow) map[string]price {
	table := map[string]price{}
	for _, row := range rows {
		for name := range strings.FieldsSeq(row.functions) {
			table[name] = row.price
		}
	}
	return table
}

// itemSize is the memory of one item of a list that a condition builds.
const itemSize = 32

// textOf returns v if it is a string, or else "".
func textOf(v ref.Val) string {
	s, _ := v.(types.String)
	return string(s)
}

// bytesIn returns the length of a string or of bytes, or else 0.
func bytesIn(v ref.Val) int64 {
	if b, ok := v.(types.Bytes); ok {
		return count(b)
	}
	return length(textOf(v))
}

// itemsIn returns the length of a list, or else 0.
func itemsIn(v ref.Val) int64 {
	if list, ok := v.(traits.Lister); ok {
		return int64(list.Size().(types.Int))
	}
	return 0
}

func eachItem(v ref.Val, visit func(ref.Val)) {
	for i := range itemsIn(v) {
		visit(v.(traits.Lister).Get(types.Int(i)))
	}
}

// payForKey covers hashing a key, and quoting it in an error.
func payForKey(m *meter, args []ref.Val) { payForPrinting(m, args[0], m.borrow) }

func payForEquality(m *meter, args []ref.Val) {
	if len(args) == 2 {
		payForComparing(m, args[0], args[1])
	}
}

// payForComparing walks a and b together for as far as their shapes agree. A
// value that is held many times is paid for each time.
func payForComparing(m *meter, a, b ref.Val) {
	m.spend(1 + min(bytesIn(a), bytesIn(b))/copiedPerStep)
	switch a := a.(type) {
	case *types.Optional:
		if a.HasValue() {
			payForComparing(m, a.GetValue(), withoutOptional(b))
		}
	case traits.Lister:
		if b, ok := withoutOptional(b).(traits.Lister); ok && a.Size() == b.Size() {
			for i := range types.Int(itemsIn(a)) {
				m.spend(3)
				payForComparing(m, a.Get(i), b.Get(i))
			}
		}
	case traits.Mapper:
		if b, ok := withoutOptional(b).(traits.Mapper); ok && a.Size() == b.Size() {
			m.spend(8 + 8*int64(a.Size().(types.Int)))
			for keys := a.Iterator(); keys.HasNext() == types.True; {
				key := keys.Next()
				m.spend(4 * bytesIn(key) / copiedPerStep)
				if other, found := b.Find(key); found {
					payForComparing(m, a.Get(key), other)
				}
			}
		}
	}
}

func withoutOptional(v ref.Val) ref.Val {
	if o, ok := v.(*types.Optional); ok && o.HasValue() {
		return o.GetValue()
	}
	return v
}

func payForShorter(m *meter, args []ref.Val) {
	m.spend(min(bytesIn(args[0]), bytesIn(args[1])) / copiedPerStep)
}

func payForMembership(m *meter, args []ref.Val) {
	m.spend(bytesIn(args[0]) / copiedPerStep) // as a key
	if types.IsPrimitiveType(args[0]) && bytesIn(args[0]) < copiedPerStep {
		m.spend(itemsIn(args[1]))
		return
	}
	eachItem(args[1], func(item ref.Val) { payForComparing(m, args[0], item) })
}

func payForConcatenation(m *meter, args []ref.Val) {
	items := itemsIn(args[0]) + itemsIn(args[1])
	m.keep(bytesIn(args[0]) + bytesIn(args[1]) + items*itemSize)
	m.spend(items)
}

func payForScan(m *meter, args []ref.Val) { m.spend(length(textOf(args[0])) / (2 * decodedPerStep)) }

// payForParse covers reading a string, and quoting it in an error.
func payForParse(m *meter, args []ref.Val) {
	m.borrow(16 * bytesIn(args[0]))
	m.spend(4 + bytesIn(args[0]))
}

func payForCopy(m *meter, args []ref.Val) {
	m.keep(itemSize + bytesIn(args[0]))
	m.spend(4 + bytesIn(args[0])/(2*decodedPerStep))
}

// payForCharacters covers the copy, at four bytes a character, that the string extensions work on.
func payForCharacters(m *meter, args []ref.Val) {
	m.borrow(4 * bytesIn(args[0]))
	m.spend(bytesIn(args[0]) / decodedPerStep)
}

func payForRewrite(m *meter, args []ref.Val) {
	size := bytesIn(args[0])
	if len(args) == 3 { // substring, with a start and an end
		start, _ := args[1].(types.Int)
		end, _ := args[2].(types.Int)
		size = min(size, 4*min(size, max(0, int64(end-start))))
	}
	m.keep(size)
	m.spend(size / decodedPerStep)
	payForCharacters(m, args)
}

func payForQuote(m *meter, args []ref.Val) {
	m.keep(2 * bytesIn(args[0]))
	m.borrow(8 * bytesIn(args[0]))
	m.spend(bytesIn(args[0]))
}

// A search compares its first headSize bytes at any place, and the rest only where those match.
const headSize = 16

// nearMatches bounds at how many places of text a search compares more of sought than its head.
func nearMatches(m *meter, text, sought string) int64 {
	m.spend((length(text) + length(sought)) / (4 * decodedPerStep))
	if len(sought) <= headSize || len(sought) > len(text) {
		return 0
	}
	// Count skips matches that overlap, of which each one can hide a head's length.
	return min(headSize*int64(strings.Count(text, sought[:headSize])), length(text)-length(sought)+1)
}

func payForSearch(m *meter, args []ref.Val) {
	sought := textOf(args[1])
	m.spend(nearMatches(m, textOf(args[0]), sought) * length(sought) / (8 * copiedPerStep))
}

func payForIndexOf(m *meter, args []ref.Val) {
	payForCharacters(m, args)
	payForCharacters(m, args[1:])
	text, sought := textOf(args[0]), textOf(args[1])
	compared := length(text)*min(length(sought), headSize) + nearMatches(m, text, sought)*length(sought)
	m.spend(compared / (4 * decodedPerStep))
}

// occurrences counts args[1] in args[0], up to the limit that args[limitAt] gives, if any.
func occurrences(m *meter, args []ref.Val, limitAt int) int64 {
	for range 3 { // one search here, and two by the function
		payForSearch(m, args)
	}
	n := int64(strings.Count(textOf(args[0]), textOf(args[1])))
	m.spend(n)
	if limitAt < len(args) {
		if limit, ok := args[limitAt].(types.Int); ok && limit >= 0 {
			return min(n, int64(limit))
		}
	}
	return n
}

func payForReplace(m *meter, args []ref.Val) {
	growth := length(textOf(args[2])) - length(textOf(args[1]))
	m.keep(length(textOf(args[0])) + occurrences(m, args, 3)*growth)
}

func payForSplit(m *meter, args []ref.Val) { m.keep(128 + 16*occurrences(m, args, 2)) }

func payForJoin(m *meter, args []ref.Val) {
	m.spend(3 * itemsIn(args[0]))
	var size int64
	if len(args) == 2 {
		size = itemsIn(args[0]) * bytesIn(args[1])
	}
	eachItem(args[0], func(item ref.Val) {
		size += bytesIn(item)
		if item.Type() != types.StringType {
			payForPrinting(m, item, m.borrow)
		}
	})
	m.keep(size)
	m.borrow(2 * size) // the buffer, as it grows
}

func payForFormat(m *meter, args []ref.Val) {
	m.keep(2 * bytesIn(args[0]))
	m.spend(bytesIn(args[0]))
	clauses := int64(strings.Count(textOf(args[0]), "%"))
	m.keep(128 * clauses) // a clause may ask for 100 digits
	m.spend(16 * clauses)
	payForPrinting(m, args[1], m.keep)
}

func payForUnwrap(m *meter, args []ref.Val) {
	m.keep(itemSize * itemsIn(args[0]))
	m.spend(2 * itemsIn(args[0]))
	eachItem(args[0], func(item ref.Val) { payUnlessOptional(m, []ref.Val{item}) })
}

// payUnlessOptional covers the error for a value that should be optional, which quotes it whole.
func payUnlessOptional(m *meter, args []ref.Val) {
	if _, ok := args[0].(*types.Optional); !ok {
		payForPrinting(m, args[0], m.borrow)
	}
}

// payForField covers converting a value for a field of a Protocol Buffers
// message, and unpacking bytes as one.
func payForField(m *meter, args []ref.Val) {
	payForPrinting(m, args[0], func(bytes int64) { m.keep(4 * bytes) })
	m.keep(1024 + 128*bytesIn(args[0]))
	m.spend(100 + 8*bytesIn(args[0]))
}

func payForTimeZone(m *meter, args []ref.Val) {
	if len(args) == 2 {
		m.spend(500) // the zone is read from a file
		payForParse(m, args[1:])
	}
}

// payForPrinting covers writing v out as text. pay is the meter's keep or borrow.
func payForPrinting(m *meter, v ref.Val, pay func(bytes int64)) {
	var size int64
	var walk func(v ref.Val, depth int64)
	walk = func(v ref.Val, depth int64) {
		own := itemSize + bytesIn(v)
		switch v := v.(type) {
		case types.Double: // it can have 309 digits before the point
			own += 309
			m.spend(100)
		case types.Bytes: // as a list of numbers
			own *= 4
			m.spend(count(v))
		case *types.Optional:
			if v.HasValue() {
				walk(v.GetValue(), depth+1)
			}
		case traits.Lister:
			eachItem(v, func(item ref.Val) { walk(item, depth+1) })
		case traits.Mapper:
			for keys := v.Iterator(); keys.HasNext() == types.True; {
				key := keys.Next()
				walk(key, depth+1)
				walk(v.Get(key), depth+1)
			}
		}
		size += own
		m.spend(8*min(depth, 1) + (depth+1)*own/(4*decodedPerStep)) // each level copies the text of those below
	}
	walk(v, 0)
	pay(4 * size)
}
