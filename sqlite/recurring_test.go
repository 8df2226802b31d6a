package sqlite_test

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

func newSchedules(count int, expression string) []delayq.Message {
	msgs := make([]delayq.Message, count)
	for i := range msgs {
		msgs[i] = delayq.Message{Key: "schedule-" + strconv.Itoa(i), Cron: expression}
	}
	return msgs
}

func TestMustExistMigratesSchema1(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		script, err := os.ReadFile("testdata/schema1.sql")
		require.NoError(t, err)
		executeSQL(t, openDatabase(t, path), string(script))
		q := openQueue(t, sqlite.Config{Path: path, MustExist: true})
		require.NoError(t, q.Schedule(t.Context(), newSchedules(1, "@daily")...))
		require.Equal(t, []string{"leased", "", "retried", "waiting", "schedule-0"}, listKeys(t, q))
	})
}

// Each occurrence is due after all the other schedules, so they all advance before the first delivery.
func TestTryReceiveAdvancesMoreSchedulesThanOneTransactionDoes(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		const count = 1100
		q := openQueue(t, sqlite.Config{Path: path})
		require.NoError(t, q.Schedule(t.Context(), newSchedules(count, "@every 1s")...))
		time.Sleep(2 * time.Second)
		require.Equal(t, "schedule-0@2000-01-01T00:00:02Z", requireDelivery(t, q).Key)
		require.Equal(t, delayq.Stats{Waiting: count, Ready: count - 1, InFlight: 1, OldestOverdue: time.Unix(time.Now().Unix(), 0)}, getStats(t, q))
	})
}

func TestScheduleWithUnknownZoneBlocksNothing(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q, db := openQueue(t, sqlite.Config{Path: path}), openDatabase(t, path)
		tx := beginTx(t, db)
		require.NoError(t, q.ScheduleTx(t.Context(), tx, newSchedules(2, "* * * * *")...))
		executeSQL(t, tx, `UPDATE delayq_messages SET cron = 'CRON_TZ=Future/Zone * * * * *' WHERE key = CAST('schedule-0' AS BLOB)`)
		require.NoError(t, tx.Commit())
		time.Sleep(time.Minute)
		require.Equal(t, "schedule-1@2000-01-01T00:01:00Z", requireDelivery(t, q).Key)

		executeSQL(t, db, `UPDATE delayq_messages SET cron = '* * * * *' WHERE cron IS NOT NULL`)
		time.Sleep(10 * time.Second)
		require.Equal(t, "schedule-0@2000-01-01T00:01:00Z", requireDelivery(t, q).Key)
	})
}

func BenchmarkListTenSchedulesAmongAMillionMessages(b *testing.B) {
	path := newPath(b)
	q := openQueue(b, sqlite.Config{Path: path})
	msgs := make([]delayq.Message, 10_000)
	for batch := range 100 {
		for i := range msgs {
			msgs[i] = delayq.Message{Key: strconv.Itoa(1e7 + batch*len(msgs) + i), After: time.Hour}
		}
		require.NoError(b, q.Schedule(b.Context(), msgs...))
	}
	require.NoError(b, q.Schedule(b.Context(), newSchedules(10, "@every 2h")...))
	for b.Loop() {
		count := 0
		for _, err := range q.ListMessages(b.Context(), delayq.Filter{Recurring: true}) {
			require.NoError(b, err)
			count++
		}
		require.Equal(b, 10, count)
	}
	require.Less(b, b.Elapsed()/time.Duration(b.N), 20*time.Millisecond)
}
