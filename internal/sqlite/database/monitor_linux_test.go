package database

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/sqlite/store"
)

// A transaction that is open while the monitor is armed may already have made its last write to the log.
func TestPollsAreSuspendedOnlyWhileNoTransactionIsOpen(t *testing.T) {
	newWriter := func(path string) *writer {
		w := &writer{path: path, identity: &identity{path: path}, watchers: &watchers{}}
		require.NoError(t, w.openConnection())
		t.Cleanup(w.conn.close)
		t.Cleanup(w.monitor.close)
		return w
	}
	path := filepath.Join(t.TempDir(), "queue.db")
	w, other := newWriter(path), newWriter(path)
	require.NoError(t, other.beginTransaction())
	require.False(t, w.trySuspendPolls())
	other.conn.Exec(`ROLLBACK`)
	require.True(t, w.trySuspendPolls())
	require.Empty(t, w.monitor.modified)

	require.NoError(t, other.beginTransaction())
	store.NewTransaction(other.conn.Statements).CreateQueue("orders")
	other.conn.Exec(`COMMIT`)
	require.NoError(t, other.conn.TakeError())
	<-w.monitor.modified
}

func TestMonitorIsNotArmedWithoutFileOrInBubble(t *testing.T) {
	var m fileMonitor
	defer m.close()
	path := filepath.Join(t.TempDir(), "log")
	require.False(t, m.arm(path))
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.True(t, m.arm(path))
	synctest.Test(t, func(t *testing.T) { require.False(t, new(fileMonitor).arm(path)) })
}
