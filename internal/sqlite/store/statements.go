// Package store is the schema of the sqlite backend, and the SQL of each queue operation.
// Its callers provide the connection and the transaction. Times are Unix nanoseconds.
package store

import (
	"context"
	"database/sql"
)

// Preparer is a *sql.Conn or a *sql.Tx.
type Preparer interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// Statements runs SQL on one connection, and prepares each statement once. It keeps its
// first error and then does nothing, so that callers check once. It is not safe for concurrent use.
type Statements struct {
	// Ctx interrupts statements. An interrupted write rolls back its whole transaction.
	Ctx      context.Context
	preparer Preparer
	prepared map[string]*sql.Stmt
	err      error
}

// NewStatements returns Statements that no context interrupts.
func NewStatements(p Preparer) *Statements {
	return &Statements{Ctx: context.Background(), preparer: p, prepared: map[string]*sql.Stmt{}}
}

// Fail records err, unless it is nil or there is an earlier error.
func (s *Statements) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// HasFailed reports whether there is an error.
func (s *Statements) HasFailed() bool { return s.err != nil }

// TakeError returns and clears the error.
func (s *Statements) TakeError() (err error) {
	err, s.err = s.err, nil
	return err
}

// Close frees the prepared statements.
func (s *Statements) Close() {
	for _, statement := range s.prepared {
		_ = statement.Close() // it repeats an error that was already returned
	}
	clear(s.prepared)
}

// prepare returns nil after an error.
func (s *Statements) prepare(query string) *sql.Stmt {
	if s.err != nil {
		return nil
	}
	statement := s.prepared[query]
	if statement == nil {
		if statement, s.err = s.preparer.PrepareContext(s.Ctx, query); s.err == nil {
			s.prepared[query] = statement
		}
	}
	return statement
}

// Exec returns the number of rows that an INSERT, UPDATE or DELETE has changed.
func (s *Statements) Exec(query string, args ...any) (changedCount int) {
	statement := s.prepare(query)
	if statement == nil {
		return 0
	}
	result, err := statement.ExecContext(s.Ctx, args...)
	var count int64
	if err == nil {
		count, err = result.RowsAffected()
	}
	s.Fail(err)
	return int(count)
}

// Query is a SELECT or PRAGMA that has not run.
type Query struct {
	statements *Statements
	text       string
	args       []any
}

// NewQuery returns the query with its arguments.
func (s *Statements) NewQuery(query string, args ...any) Query { return Query{s, query, args} }

// ScanRows scans each row into columns, and then calls visit, until that returns false.
func (q Query) ScanRows(visit func() bool, columns ...any) {
	s := q.statements
	statement := s.prepare(q.text)
	if statement == nil {
		return
	}
	rows, err := statement.QueryContext(s.Ctx, q.args...)
	if s.Fail(err); err != nil {
		return
	}
	for rows.Next() {
		if s.Fail(rows.Scan(columns...)); s.err != nil || !visit() {
			break
		}
	}
	s.Fail(rows.Err())
	s.Fail(rows.Close())
}

// ScanRow scans the first row into columns, and reports whether there is one.
func (q Query) ScanRow(columns ...any) (found bool) {
	q.ScanRows(func() bool {
		found = true
		return false
	}, columns...)
	return found
}

// GetInteger returns the first row's only column, or 0 if there is no row.
func (q Query) GetInteger() (value int64) {
	q.ScanRow(&value)
	return value
}
