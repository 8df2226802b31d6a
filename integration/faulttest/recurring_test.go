package faulttest

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

const (
	replicaHeartbeatInterval = 100 * time.Millisecond
	// maxHeartbeatGap separates a replica that is running from one that an overloaded machine has suspended.
	maxHeartbeatGap = 400 * time.Millisecond
)

// runReplica registers a schedule and handles its occurrences. Once it has completed a receive, it also reports
// a heartbeat after scheduling each of a series of keyed messages, which need the same writes as an advance.
func runReplica(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	if err := q.Schedule(context.WithoutCancel(ctx), delayq.Message{Key: "tick", Cron: "@every 1s", Body: encodeBody(s.FirstNumber)}); err != nil {
		return err
	}
	worker := delayq.Worker{Handler: func(_ context.Context, j delayq.Job) error {
		if j.Type == "heartbeat" {
			return nil
		}
		if expected := "tick@" + j.Due.UTC().Format(time.RFC3339); j.Key != expected {
			panic(fmt.Sprintf("the key is %q instead of %q", j.Key, expected))
		}
		reportEvents(event{Kind: delivered, N: binary.BigEndian.Uint64(j.ID[:]), Due: j.Due.UnixNano()})
		return nil
	}}
	if _, err := worker.RunDue(context.WithoutCancel(ctx), q); err != nil {
		return err
	}
	var tasks errgroup.Group
	tasks.Go(func() error { return worker.Run(ctx, q) })
	tasks.Go(func() error {
		for ; ctx.Err() == nil; time.Sleep(replicaHeartbeatInterval) {
			if err := q.Schedule(context.WithoutCancel(ctx), delayq.Message{Key: fmt.Sprint(rand.Uint64()), Type: "heartbeat"}); err != nil {
				return err
			}
			reportEvents(event{Kind: heartbeat})
		}
		return nil
	})
	return tasks.Wait()
}

// replicaRun is one process. Its times are Unix nanoseconds.
type replicaRun struct {
	*child
	heartbeats []int64
	deliveries []event
	endTime    int64
}

// isUp reports whether the replica ran from before instant until the next one, for which it must have yielded an occurrence.
func (r *replicaRun) isUp(instant int64) bool {
	return len(r.heartbeats) > 0 && r.heartbeats[0] < instant-int64(maxHeartbeatGap) && instant+int64(time.Second) <= r.endTime
}

// isSuspended reports whether the replica's heartbeats have a gap within a second of instant.
func (r *replicaRun) isSuspended(instant int64) bool {
	times := append(slices.Clip(r.heartbeats), r.endTime)
	for i := 1; i < len(times); i++ {
		if times[i]-times[i-1] > int64(maxHeartbeatGap) && times[i] > instant-int64(time.Second) && times[i-1] < instant+int64(time.Second) {
			return true
		}
	}
	return false
}

func TestScheduleSurvivesKills(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		_, queueURL := newSQLiteFile(t)
		killReplicas(t, queueURL+"?lock_timeout="+operationTimeout.String())
	})
	runOnBackends(t, func(t *testing.T, b *backend) { killReplicas(t, b.formatURL(t, b.getSharedNode(t).Addr())) })
}

// killReplicas kills one of three replicas at a time, and in every eighth round all of them.
func killReplicas(t *testing.T, queueURL string) {
	q := openQueue(t, queueURL)
	var mu sync.Mutex
	var runs []*replicaRun
	startReplica := func() *replicaRun {
		r := &replicaRun{endTime: math.MaxInt64}
		// Each start changes the body, so that it writes the schedule again.
		r.child = startChild(t, childConfig{Role: "replica", URL: queueURL, FirstNumber: uint64(len(runs))}, func(e event) {
			mu.Lock()
			defer mu.Unlock()
			if e.Kind == heartbeat {
				r.heartbeats = append(r.heartbeats, e.At)
			} else {
				r.deliveries = append(r.deliveries, e)
			}
		})
		runs = append(runs, r)
		return r
	}
	replicas := []*replicaRun{startReplica(), startReplica(), startReplica()}
	waitForOccurrence := func() {
		start := time.Now().UnixNano()
		require.NoError(t, waitUntil(operationTimeout, func() error {
			mu.Lock()
			defer mu.Unlock()
			return checkCondition(slices.ContainsFunc(replicas, func(r *replicaRun) bool {
				return slices.ContainsFunc(r.deliveries, func(e event) bool { return e.Due > start })
			}), "the schedule yields no occurrence")
		}))
	}
	waitForOccurrence()
	for round, end := 1, time.Now().Add(selectByTestSize(10*time.Second, 5*time.Minute)); time.Now().Before(end); round++ {
		time.Sleep(rand.N(2 * time.Second))
		if round%2 == 0 { // during an advance
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second + rand.N(10*time.Millisecond))))
		}
		rand.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] })
		targets := replicas[:1]
		if round%8 == 0 {
			targets = replicas
		}
		for _, r := range targets {
			r.endTime = time.Now().UnixNano()
			r.kill(t)
		}
		time.Sleep(rand.N(time.Duration(len(targets)) * 700 * time.Millisecond))
		for i := range targets {
			targets[i] = startReplica()
		}
	}
	waitForOccurrence()
	require.NoError(t, waitUntil(operationTimeout, func() error { // a later registration would follow the Cancel
		mu.Lock()
		defer mu.Unlock()
		return checkCondition(!slices.ContainsFunc(replicas, func(r *replicaRun) bool { return len(r.heartbeats) == 0 }), "a replica has not started")
	}))
	for _, r := range replicas {
		r.endTime = time.Now().UnixNano()
	}
	require.NoError(t, q.Cancel(t.Context(), "tick"))
	require.NoError(t, waitUntil(operationTimeout, func() error {
		for m, err := range q.ListMessages(t.Context(), delayq.Filter{KeyPrefix: "tick"}) {
			return fmt.Errorf("key %q is still live (error: %w)", m.Key, err)
		}
		return nil
	}))
	for _, r := range replicas {
		r.stop(t)
	}
	_, err := q.Dead().TryReceive(t.Context())
	require.ErrorIs(t, err, delayq.ErrEmpty)
	auditOccurrences(t, runs)
}

func auditOccurrences(t *testing.T, runs []*replicaRun) {
	type delivery struct {
		event
		run *replicaRun
	}
	byInstant := map[int64][]delivery{}
	for _, r := range runs {
		for _, e := range r.deliveries {
			byInstant[e.Due] = append(byInstant[e.Due], delivery{e, r})
		}
	}
	instants, instantByID := slices.Sorted(maps.Keys(byInstant)), map[uint64]int64{}
	var upCount, missedCount, redeliveryCount int
	for instant := instants[0]; instant <= instants[len(instants)-1]; instant += int64(time.Second) {
		deliveries, name := byInstant[instant], time.Unix(0, instant)
		slices.SortFunc(deliveries, func(a, b delivery) int { return int(a.At - b.At) })
		for i, d := range deliveries {
			assert.GreaterOrEqual(t, d.At, instant, "%v is early", name)
			if i == 0 {
				assert.NotContains(t, instantByID, d.N, "%v has the ID of another instant", name)
				instantByID[d.N] = instant
				continue
			}
			redeliveryCount++
			assert.Equal(t, deliveries[0].N, d.N, "%v has two IDs", name)
			assert.Less(t, deliveries[i-1].run.endTime, d.At, "%v ran again although its replica was not killed", name)
		}
		if slices.ContainsFunc(runs, func(r *replicaRun) bool { return r.isUp(instant) }) {
			if upCount++; len(deliveries) == 0 {
				missedCount++
				assert.True(t, slices.ContainsFunc(runs, func(r *replicaRun) bool { return r.isSuspended(instant) }), "%v has no occurrence", name)
			}
		}
	}
	t.Logf("%d kills, %d instants, %d occurrences, %d redeliveries; a replica was up at %d instants, of which %d were missed",
		len(runs)-3, (instants[len(instants)-1]-instants[0])/int64(time.Second)+1, len(instants), redeliveryCount, upCount, missedCount)
}
