package store

import (
	"context"
	"database/sql"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
)

// queryRecorder keeps the last statement that was prepared.
type queryRecorder struct {
	*sql.Conn
	lastQuery string
}

func (r *queryRecorder) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	r.lastQuery = query
	return r.Conn.PrepareContext(ctx, query)
}

// A page must seek to its position, and may sort only the leases or a limited number of keys.
func TestListingQueryPlans(t *testing.T) {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	defer db.Close()
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	setup := NewStatements(conn)
	defer setup.Close()
	id := NewTransaction(setup).CreateQueue("plans")
	require.NoError(t, setup.TakeError())

	const sort = "USE TEMP B-TREE FOR ORDER BY"
	byDeadline := []string{"delayq_by_deadline (queue=?)", sort}
	byDue := append([]string{"delayq_by_due (queue=? AND due=? AND rowid>?)", "delayq_by_due (queue=? AND due>? AND due<?)"}, byDeadline...)
	byKey := []string{"delayq_by_key (queue=? AND key>? AND key<?)", sort}
	for name, c := range map[string]struct {
		query    driver.ListQuery
		expected []string
	}{
		"live":       {driver.ListQuery{IncludeUnkeyed: true}, byDue},
		"waiting":    {driver.ListQuery{IncludeUnkeyed: true, State: delayq.StateWaiting}, byDue},
		"ready":      {driver.ListQuery{IncludeUnkeyed: true, State: delayq.StateReady}, byDue},
		"in flight":  {driver.ListQuery{State: delayq.StateInFlight}, byDeadline},
		"dead":       {driver.ListQuery{State: delayq.StateDead}, []string{"delayq_dead_letters (queue=? AND rowid>?)"}},
		"keyed":      {driver.ListQuery{}, byKey},
		"recurring":  {driver.ListQuery{Recurring: true}, []string{"delayq_schedules (queue=? AND due=? AND rowid>?)", "delayq_schedules (queue=? AND due>? AND due<?)"}},
		"key prefix": {driver.ListQuery{IncludeUnkeyed: true, KeyPrefix: "a"}, byKey},
	} {
		t.Run(name, func(t *testing.T) {
			recorder := &queryRecorder{Conn: conn}
			s := NewStatements(recorder)
			defer s.Close()
			c.query.DueBefore = math.MaxInt64
			View{Statements: s, ID: id}.listCandidates(&c.query, firstPageSize)

			var actual []string
			var unused int
			var step string
			s.NewQuery(`EXPLAIN QUERY PLAN `+recorder.lastQuery, 0, 0, 0, 0, 0, 0).ScanRows(func() bool {
				if strings.Contains(step, "delayq_") || strings.Contains(step, "B-TREE") {
					actual = append(actual, strings.TrimPrefix(step, "SEARCH delayq_messages USING INDEX "))
				}
				return true
			}, &unused, &unused, &unused, &step)
			require.NoError(t, s.TakeError())
			require.Equal(t, c.expected, actual)
		})
	}
}
