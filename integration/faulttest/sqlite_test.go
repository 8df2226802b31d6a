package faulttest

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/url"
	"path/filepath"
	"testing"
	"time"
	_ "time/tzdata" // for the children's TZ

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/sqlite"
)

// newSQLiteFile returns the path and the URL of a file that does not exist yet.
func newSQLiteFile(t testing.TB) (path, queueURL string) {
	path = filepath.Join(t.TempDir(), "queue.db")
	return path, "sqlite://" + (&url.URL{Path: path}).EscapedPath()
}

func requireIntactFile(t testing.TB, path string) {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	defer db.Close()
	var result string
	require.NoError(t, db.QueryRowContext(t.Context(), `PRAGMA integrity_check`).Scan(&result))
	require.Equal(t, "ok", result)
}

// waitForEmptyQueue fails t if the counts stay the same for operationTimeout.
func waitForEmptyQueue(t testing.TB, q delayq.Delayer) {
	t.Helper()
	for previousCount := -1; previousCount != 0; {
		require.NoError(t, waitUntil(operationTimeout, func() error {
			time.Sleep(250 * time.Millisecond)
			stats, err := q.Stats(t.Context())
			require.NoError(t, err)
			count := stats.Waiting + stats.Ready + stats.InFlight
			hasChanged := count != previousCount
			previousCount = count
			return checkCondition(hasChanged, fmt.Sprintf("the counts stay at %+v", stats))
		}))
	}
}

// Two producers and two receivers share a file. In every fifth round all four are killed together,
// so that the next process must recover the write-ahead log.
func TestSQLiteSurvivesKills(t *testing.T) {
	t.Parallel()
	killCount, confirmedCount := selectByTestSize(8, 200), selectByTestSize(1000, 1_000_000)
	path, queueURL := newSQLiteFile(t)
	c := &faultScenario{
		t: t, deliveryLog: newDeliveryLog(), urls: []string{queueURL}, childConfig: childConfig{Rate: selectByTestSize(100, 3000)},
		maxDuplicateCount: 16, // the unsettled deliveries of one receiver
	}
	for i := range c.producers {
		c.producers[i], c.receivers[i] = c.startClient("produce"), c.startClient("consume")
	}
	clients := []struct {
		process **child
		role    string
	}{{&c.producers[0], "produce"}, {&c.producers[1], "produce"}, {&c.receivers[0], "consume"}, {&c.receivers[1], "consume"}}

	l := c.deliveryLog
	for round := 1; len(l.faults) <= killCount; round++ {
		rand.Shuffle(len(clients), func(i, j int) { clients[i], clients[j] = clients[j], clients[i] })
		targets := clients[:1]
		if round%5 == 0 {
			targets = clients
		}
		expectedCount := confirmedCount * (len(l.faults) - 1 + len(targets)) / killCount
		require.NoError(t, waitUntil(operationTimeout, func() error {
			c.requireClientsRunning()
			return checkCondition(c.countConfirmed() >= expectedCount, "too few messages are confirmed")
		}))
		time.Sleep(rand.N(200 * time.Millisecond))
		for _, target := range targets {
			now := time.Now().UnixNano()
			l.faults = append(l.faults, faultRecord{"process killed", now, now})
			(*target.process).kill(t)
		}
		for _, target := range targets {
			*target.process = c.startClient(target.role)
		}
	}

	for _, p := range c.producers {
		p.stop(t)
	}
	requireIntactFile(t, path) // while it has messages
	q := openQueue(t, queueURL)
	waitForEmptyQueue(t, q)
	c.stopAndAudit()
	assert.GreaterOrEqual(t, c.countConfirmed(), confirmedCount)
	stats, err := q.Stats(t.Context())
	require.NoError(t, err)
	assert.Zero(t, stats)
	requireIntactFile(t, path)
}

// scheduleAndConsume schedules Count messages, one in each call, that are due within Duration.
func scheduleAndConsume(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		return delayq.Worker{Concurrency: 4, Handler: func(_ context.Context, j delayq.Job) error {
			reportDelivery(j)
			return nil
		}, OnError: func(_ delayq.Job, err error) { panic(err) }}.Run(ctx, q)
	})
	tasks.Go(func() error {
		for _, n := range makeRange(s.FirstNumber, s.Count) {
			if err := scheduleAndReport(context.WithoutCancel(ctx), q, delayq.Message{At: time.Now().Add(rand.N(s.Duration)), Body: encodeBody(n)}); err != nil {
				return err
			}
		}
		return nil
	})
	return tasks.Wait()
}

// The processes also race to create the file.
func TestSQLiteProcessesInDifferentTimeZones(t *testing.T) {
	const messageCount, maxLateness = 500, 10 * time.Second // it allows for a loaded machine
	_, queueURL := newSQLiteFile(t)
	l := newDeliveryLog()
	var children []*child
	for i, zone := range []string{"UTC", "Pacific/Kiritimati", "America/Los_Angeles", "Asia/Kathmandu"} {
		t.Setenv("TZ", zone)
		children = append(children, startChild(t, childConfig{
			Role: "schedule and consume", URL: queueURL, FirstNumber: uint64(i * messageCount), Count: messageCount, Duration: time.Second,
		}, l.recordEvent))
	}
	assert.NoError(t, waitUntil(operationTimeout, func() error { //nolint:testifylint // stop reports the cause
		return checkCondition(readLocked(l, func() bool { return l.confirmedCount == len(children)*messageCount }), "too few messages are confirmed")
	}))
	waitForEmptyQueue(t, openQueue(t, queueURL))
	for _, c := range children {
		c.stop(t)
	}
	require.Len(t, l.entries, len(children)*messageCount)
	for n, e := range l.entries {
		require.Len(t, e.deliveries, 1, "message %d", n)
		require.WithinRange(t, time.Unix(0, e.deliveries[0].at), time.Unix(0, e.due), time.Unix(0, e.due).Add(maxLateness), "message %d", n)
	}
}
