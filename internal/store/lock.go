package store

import "github.com/cordon-run/cordon/internal/store/sqldb"

// A Lock stands for a part of the store. Transactions that name different ones run side by side on PostgreSQL.
//
// Whatever changes a part asks for its lock, and a transaction that has not named it is run again with it.
// All that belongs to no part, such as pauses, tenants and reviewers, is changed only with the whole
// store locked, and so holds still for every transaction. To rely on a part without changing it, name its lock.
type Lock = sqldb.Lock

// TenantLock stands for a tenant's actions, with their keys and approvals, and for what it and its runs have spent.
func TenantLock(tenant string) Lock { return Lock{Kind: "tenant", Name: tenant} }

// LogLock stands for a run's log and its row, or for the site log.
func LogLock(id string) Lock { return Lock{Kind: "log", Name: id} }

// AttachLock is for storing attachments, which tenants may have in common.
func AttachLock() Lock { return Lock{Kind: "attachments"} }

// writing returns the connection for a change that needs the whole store.
func (tx *Tx) writing() sqldb.Conn {
	tx.q.NeedAll()
	return tx.writingPart()
}

// writingPart returns the connection for a change whose lock is asked for with Need.
func (tx *Tx) writingPart() sqldb.Conn {
	tx.wrote = true
	return tx.q
}
