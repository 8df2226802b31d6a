package memory_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// modelChecker applies random operations to a queue and to the model, and compares the
// results.
type modelChecker struct {
	t            *testing.T
	r            *rand.Rand
	clock        *manualClock
	model        model
	handles      []delayq.Delayer // the last two are open
	leases       []*modelLease
	ids          map[delayq.ID]*message
	keyCount     int
	fillerCount  int // waiting messages that are not in the model
	seenOutcomes map[string]bool
	// filter and lastListed describe the listing that listMessages continues.
	filter     delayq.Filter
	lastListed *message
}

func TestMatchesTheModel(t *testing.T) {
	seenOutcomes := map[string]bool{}
	for seed := range uint64(24) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			c := &modelChecker{t: t, r: r, clock: newManualClock(), ids: map[delayq.ID]*message{}, keyCount: 2 << r.IntN(7), seenOutcomes: seenOutcomes}
			c.clock.advanceBy(-time.Second) // times pass through zero
			c.model.now = c.clock.now
			c.openHandle()
			c.openHandle()
			if seed%8 == 0 {
				c.addFillerKeys()
			}
			c.runOperations()
		})
	}
	for _, outcome := range []error{delayq.ErrStale, delayq.ErrClosed, delayq.ErrSettled, delayq.ErrSuperseded, delayq.ErrNotFound} {
		require.True(t, seenOutcomes[outcome.Error()], "no seed produced the error: %v", outcome)
	}
	require.True(t, seenOutcomes[delayq.ReasonAbandoned], "no seed reached MaxAbandons")
	for state := delayq.StateWaiting; state <= delayq.StateDead; state++ {
		require.True(t, seenOutcomes[state.String()], "no seed read a message in state %v", state)
	}
}

func (c *modelChecker) runOperations() {
	operations := []func(){
		c.scheduleMessage, c.cancelKey, c.receiveMessage, c.settleLease, c.advanceClock, c.reopenHandle, c.compareStats,
		c.getMessage, c.rescheduleMessage, c.listMessages,
	}
	for range 10 {
		// Each round has different operation weights, so that the queue both grows and drains.
		var weightedOperations []func()
		for i, maxWeight := range []int{20, 10, 40, 40, 20, 2, 3, 8, 10, 10} {
			for range c.r.IntN(maxWeight) >> c.r.IntN(3) {
				weightedOperations = append(weightedOperations, operations[i])
			}
		}
		for range 300 {
			weightedOperations[c.r.IntN(len(weightedOperations))]()
		}
		c.compareStats()
	}
}

func getAckTimeout(handle int) time.Duration { return time.Duration(20+handle%3*20) * time.Millisecond }

func (c *modelChecker) openHandle() {
	c.handles = append(c.handles, openQueue(c.t, fmt.Sprint("memory://?queue=model&ack_timeout=", getAckTimeout(len(c.handles))), c.clock))
}

// addFillerKeys exceeds keyBatchingThreshold, so that the queue defers key changes.
func (c *modelChecker) addFillerKeys() {
	msgs := make([]delayq.Message, 20_000)
	for i := range msgs {
		msgs[i] = delayq.Message{Key: "filler" + strconv.Itoa(i), After: time.Hour + time.Duration(c.r.IntN(1e9))}
	}
	require.NoError(c.t, c.handles[0].Schedule(c.t.Context(), msgs...))
	c.fillerCount = len(msgs)
}

func (c *modelChecker) pickHandle() int { return len(c.handles) - 1 - c.r.IntN(2) }
func (c *modelChecker) pickKey() string { return "key" + strconv.Itoa(c.r.IntN(c.keyCount)) }

// pickDelay returns a multiple of 10 ms, so that equal due times are frequent.
func (c *modelChecker) pickDelay() time.Duration {
	return time.Duration(c.r.IntN(40)>>c.r.IntN(5)) * 10 * time.Millisecond
}

func (c *modelChecker) scheduleMessage() {
	msgs := make([]delayq.Message, 1+c.r.IntN(40)>>c.r.IntN(16))
	for i := range msgs {
		m := &msgs[i]
		if m.After = c.pickDelay() - 10*time.Millisecond; c.r.IntN(2) == 0 {
			m.At, m.After = c.clock.now.Add(m.After), 0
		}
		if c.r.IntN(3) > 0 {
			m.Key, m.IfAbsent = c.pickKey(), c.r.IntN(3) == 0
		}
		name := strconv.Itoa(c.model.lastSequence)
		m.Body = append(m.Body, bytes.Repeat([]byte(name), c.r.IntN(200)>>c.r.IntN(8))...)
		if c.r.IntN(5) == 0 {
			m.Header = map[string]string{"": name, name: ""}
		}
		c.model.scheduleMessage(*m)
	}
	require.NoError(c.t, c.handles[c.pickHandle()].Schedule(c.t.Context(), msgs...))
}

func (c *modelChecker) cancelKey() {
	keys := []string{c.pickKey(), c.pickKey(), c.pickKey()}[c.r.IntN(3):]
	for _, key := range keys {
		c.model.cancelKey(key)
	}
	require.NoError(c.t, c.handles[c.pickHandle()].Cancel(c.t.Context(), keys...))
}

func (c *modelChecker) receiveMessage() {
	h, dead := c.pickHandle(), c.r.IntN(5) == 0
	var source delayq.Receiver = c.handles[h]
	if dead {
		source = c.handles[h].Dead()
	}
	l := c.model.receiveMessage(h, getAckTimeout(h), dead)
	d, err := source.TryReceive(c.t.Context())
	if l == nil {
		require.ErrorIs(c.t, err, delayq.ErrEmpty)
		return
	}
	require.NoError(c.t, err)
	c.compareMessage(l.message, delayq.MessageInfo{Job: d.Job, Reason: d.Reason, DeadLetteredAt: d.DeadLetteredAt})
	c.seenOutcomes[d.Reason] = true

	// Modifying a Delivery must not affect later deliveries.
	d.Job, d.Reason, d.DeadLetteredAt = delayq.Job{}, "changed", time.Time{}
	l.delivery, c.leases = d, append(c.leases, l)
}

// compareMessage compares everything but the state. It then clears the Body and Header of
// actual, which must not affect the queue.
func (c *modelChecker) compareMessage(expected *message, actual delayq.MessageInfo) {
	if expected.ID == (delayq.ID{}) {
		require.Nil(c.t, c.ids[actual.ID], "two messages have one ID")
		expected.ID, c.ids[actual.ID] = actual.ID, expected
	}
	require.Equal(c.t, expected.Job, actual.Job)
	require.Equal(c.t, expected.reason, actual.Reason)
	require.Equal(c.t, expected.deadLetteredAt, actual.DeadLetteredAt)
	clear(actual.Body)
	clear(actual.Header)
}

func (c *modelChecker) compareInfo(expected *message, actual delayq.MessageInfo) {
	require.Equal(c.t, c.model.getState(expected), actual.State)
	c.seenOutcomes[actual.State.String()] = true
	c.compareMessage(expected, actual)
}

func (c *modelChecker) getMessage() {
	key := c.pickKey()
	actual, err := c.handles[c.pickHandle()].GetMessage(c.t.Context(), key)
	if expected := c.model.findLiveMessage(key); expected != nil {
		require.NoError(c.t, err)
		c.compareInfo(expected, actual)
	} else {
		require.ErrorIs(c.t, err, delayq.ErrNotFound)
	}
}

// pickTime returns the zero time, or a time near the clock's.
func (c *modelChecker) pickTime() time.Time {
	if c.r.IntN(2) == 0 {
		return time.Time{}
	}
	return c.clock.now.Add(c.pickDelay() - 50*time.Millisecond)
}

func (c *modelChecker) rescheduleMessage() {
	key, at := c.pickKey(), c.pickTime()
	expected := c.model.rescheduleMessage(key, at)
	require.ErrorIs(c.t, c.handles[c.pickHandle()].RescheduleMessage(c.t.Context(), key, at), expected)
	c.seenOutcomes[fmt.Sprint(expected)] = true
}

// listMessages reads a few messages from the cursor of the previous call, or from the start
// with a new filter if that listing has ended.
func (c *modelChecker) listMessages() {
	if c.lastListed == nil {
		c.filter = delayq.Filter{
			KeyPrefix: []string{"", "", "key", "key1"}[c.r.IntN(4)], State: delayq.State(max(c.r.IntN(7)-2, 0)),
			DueFrom: c.pickTime(), DueBefore: c.pickTime(), IncludeUnkeyed: c.r.IntN(2) == 0,
		}
		if c.fillerCount > 0 && c.filter.DueBefore.IsZero() {
			c.filter.DueBefore = c.clock.now.Add(time.Minute)
		}
	}
	expected, remainingCount := c.model.listMessages(c.filter, c.lastListed), 1+c.r.IntN(200)>>c.r.IntN(6)
	for actual, err := range c.handles[c.pickHandle()].ListMessages(c.t.Context(), c.filter) {
		require.NoError(c.t, err)
		require.NotEmpty(c.t, expected, "unexpected message %+v", actual)
		c.compareInfo(expected[0], actual)
		if remainingCount--; remainingCount == 0 {
			c.filter.Cursor, c.lastListed = actual.Cursor, new(*expected[0])
			return
		}
		expected = expected[1:]
	}
	require.Empty(c.t, expected)
	c.lastListed = nil
}

func (c *modelChecker) settleLease() {
	if len(c.leases) == 0 {
		return
	}
	l := c.leases[max(len(c.leases)-1-c.r.IntN(6), 0)]
	o := delayq.Outcome{Verb: delayq.VerbAck + delayq.Verb(c.r.IntN(4)), After: c.pickDelay(), Reason: c.pickKey()}
	expected := c.model.settleLease(l, o)
	require.ErrorIs(c.t, l.delivery.Settle(c.t.Context(), o), expected)
	c.seenOutcomes[fmt.Sprint(expected)] = true
}

func (c *modelChecker) advanceClock() {
	c.clock.advanceBy(time.Duration(c.r.IntN(4)) * 10 * time.Millisecond)
	c.model.advanceClock(c.clock.now)
}

func (c *modelChecker) reopenHandle() {
	oldest := len(c.handles) - 2
	c.model.closeHandle(oldest, c.leases)
	require.NoError(c.t, c.handles[oldest].Close())
	c.openHandle()
}

func (c *modelChecker) compareStats() {
	expected := c.model.getStats()
	expected.Waiting += c.fillerCount
	require.Equal(c.t, expected, getStats(c.t, c.handles[c.pickHandle()]))
}
