package sqlite_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/sqlite"
)

func TestSchema1IsReadable(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		script, err := os.ReadFile("testdata/schema1.sql")
		require.NoError(t, err)
		db := openDatabase(t, path)
		executeSQL(t, db, string(script))
		q, now := openQueue(t, sqlite.Config{Path: path}), time.Now().UnixNano()

		emptyPath := newPath(t)
		openQueue(t, sqlite.Config{Path: emptyPath})
		const selectSchema = `SELECT group_concat(sql, char(10) ORDER BY name) FROM sqlite_schema`
		require.Equal(t, queryText(t, openDatabase(t, emptyPath), selectSchema), queryText(t, db, selectSchema), "a change to the schema needs a new migration")

		newJob := func(idByte byte, key string, dueOffset time.Duration, attempt int) delayq.Job {
			return delayq.Job{ID: delayq.ID(bytes.Repeat([]byte{idByte}, 16)), Key: key, Due: time.Unix(0, now+int64(dueOffset)), Attempt: attempt}
		}
		require.Equal(t, newJob(4, "leased", -100*time.Second, 1), requireDelivery(t, q).Job)
		require.Equal(t, delayq.Stats{Waiting: 1, Ready: 2, InFlight: 1, Dead: 1, OldestOverdue: time.Unix(0, now-3e9)}, getStats(t, q))
		require.Equal(t, newJob(2, "", -3*time.Second, 1), requireDelivery(t, q).Job)
		require.Equal(t, newJob(3, "retried", -time.Second, 3), requireDelivery(t, q).Job)

		expected := newJob(1, "waiting", time.Hour+1, 1)
		expected.Body, expected.Header = []byte{0, 0xff}, map[string]string{"a": "1", "b": "2\x00"}
		info, err := q.GetMessage(t.Context(), "waiting")
		require.NoError(t, err)
		require.Equal(t, expected, info.Job)

		expected = newJob(5, "waiting", -200*time.Second, 10)
		expected.Body = []byte("d")
		d := requireDelivery(t, q.Dead())
		require.Equal(t, expected, d.Job)
		require.Equal(t, "declined", d.Reason)
		require.Equal(t, now-199e9, d.DeadLetteredAt.UnixNano())

		scheduleKeys(t, q, "new")
		require.Equal(t, []string{"leased", "", "retried", "new", "waiting"}, listKeys(t, q))
		require.Equal(t, newJob(6, "waiting", -time.Second, 1), requireDelivery(t, openQueue(t, sqlite.Config{Path: path, Queue: "other"})).Job)
	})
}

var newerSchemaText = fmt.Sprintf("schema version %d, and this release reads up to version %d", store.SchemaVersion+1, store.SchemaVersion)

func TestNewerSchemaIsRefusedUnchanged(t *testing.T) {
	for _, journalMode := range []string{"WAL", "DELETE"} {
		path := newPath(t)
		require.NoError(t, openQueue(t, sqlite.Config{Path: path}).Close())
		db := openDatabase(t, path)
		executeSQL(t, db, `UPDATE delayq_schema SET version = version + 1; PRAGMA journal_mode = `+journalMode)
		require.NoError(t, db.Close())
		requireRefusedUnchanged(t, path, newerSchemaText)
	}
}

func TestOpenHandleRefusesNewerSchema(t *testing.T) {
	runInBubble(t, func(t *testing.T, path string) {
		q := openQueue(t, sqlite.Config{Path: path})
		executeSQL(t, openDatabase(t, path), `UPDATE delayq_schema SET version = version + 1`)
		require.ErrorContains(t, q.Schedule(t.Context(), delayq.Message{}), newerSchemaText)
		_, err := q.Stats(t.Context())
		require.ErrorContains(t, err, newerSchemaText)
	})
}
