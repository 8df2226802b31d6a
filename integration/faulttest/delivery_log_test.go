package faulttest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
)

// deliveryLog records the events of all children. Events of different children arrive in any
// order.
type deliveryLog struct {
	mu             sync.Mutex
	entries        map[uint64]*messageHistory
	confirmedCount int
	lastDue        int64
	// The times of the last on-time delivery and the last late one, excluding duplicates.
	lastOnTimeDelivery, lastLateDelivery int64
	faults                               []faultRecord
}

// The faultRecord kinds of the periods without a fault.
const beforeFaults, afterFaults = "before any", "after all"

// messageHistory holds the event times of one message. Zero means that the event did not occur.
type messageHistory struct {
	due, confirmTime, cancelStartTime, cancelTime int64
	successor                                     uint64
	deliveries                                    []deliveryRecord
	deadReason                                    string
}

type deliveryRecord struct {
	at, due int64
	attempt int
}

type faultRecord struct {
	kind               string
	startTime, endTime int64
}

func newDeliveryLog() *deliveryLog {
	return &deliveryLog{entries: map[uint64]*messageHistory{}, faults: []faultRecord{{kind: beforeFaults}}}
}

func (l *deliveryLog) ensureEntry(n uint64) *messageHistory {
	if l.entries[n] == nil {
		l.entries[n] = &messageHistory{}
	}
	return l.entries[n]
}

func (l *deliveryLog) recordEvent(ev event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch e := l.ensureEntry(ev.N); ev.Kind {
	case scheduleStarted:
		e.due, l.lastDue = ev.Due, max(l.lastDue, ev.Due)
	case scheduleConfirmed:
		e.confirmTime = ev.At
		l.confirmedCount++
	case cancelStarted:
		e.cancelStartTime, e.successor = ev.At, ev.Successor
	case cancelConfirmed:
		e.cancelTime = ev.At
	case delivered:
		isDuplicate := slices.ContainsFunc(e.deliveries, func(a deliveryRecord) bool { return a.attempt == int(ev.Attempt) })
		e.deliveries = append(e.deliveries, deliveryRecord{ev.At, ev.Due, int(ev.Attempt)})
		if isDuplicate {
			return
		}
		if time.Duration(ev.At-ev.Due) < 500*time.Millisecond {
			l.lastOnTimeDelivery = max(l.lastOnTimeDelivery, ev.At)
		} else {
			l.lastLateDelivery = max(l.lastLateDelivery, ev.At)
		}
	}
}

// readLocked calls f with l.mu held.
func readLocked[T any](l *deliveryLog, f func() T) T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return f()
}

func (l *deliveryLog) isFinished(n uint64) bool {
	e := l.entries[n]
	return e != nil && (e.deadReason != "" ||
		slices.ContainsFunc(e.deliveries, func(a deliveryRecord) bool { return a.attempt == getLastAttempt(n) }))
}

// listUndelivered returns the confirmed messages that must still be delivered. A started Cancel
// may have taken effect. A started replacement has taken effect only if its own message is
// delivered.
func (l *deliveryLog) listUndelivered() (numbers []uint64) {
	for n, e := range l.entries {
		mayBeCancelled := e.cancelTime != 0 || e.cancelStartTime != 0 && (e.successor == 0 || l.isFinished(e.successor))
		if e.confirmTime != 0 && !mayBeCancelled && !l.isFinished(n) {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// findFaultIndex returns the index of the last fault that started before at.
func (l *deliveryLog) findFaultIndex(at int64) int {
	i, _ := slices.BinarySearchFunc(l.faults, at, func(f faultRecord, at int64) int { return cmp.Compare(f.startTime, at) })
	return max(i-1, 0)
}

// auditResult lists the messages that violated each guarantee.
type auditResult struct {
	lost, early, uncancelled, neverScheduled, dead []uint64

	cancelledInTimeCount int
	statsByKind          map[string]*faultStats
}

// faultStats covers the intervals from each fault of one kind to the next fault.
type faultStats struct {
	faultCount, duplicateCount, lostCount int
	lateness                              []time.Duration
	downtime                              time.Duration
}

func (l *deliveryLog) computeAuditResult() auditResult {
	v := auditResult{lost: l.listUndelivered(), statsByKind: map[string]*faultStats{}}
	for _, f := range l.faults {
		k := cmp.Or(v.statsByKind[f.kind], &faultStats{})
		k.faultCount, k.downtime = k.faultCount+1, max(k.downtime, time.Duration(f.endTime-f.startTime))
		v.statsByKind[f.kind] = k
	}
	getStatsAt := func(at int64) *faultStats { return v.statsByKind[l.faults[l.findFaultIndex(at)].kind] }
	for _, n := range v.lost {
		getStatsAt(l.entries[n].due).lostCount++
	}
	for n, e := range l.entries {
		appendIf := func(numbers *[]uint64, isViolated bool) {
			if isViolated {
				*numbers = append(*numbers, n)
			}
		}
		isCancelledInTime := e.cancelTime != 0 && e.cancelTime < e.due
		if isCancelledInTime {
			v.cancelledInTimeCount++
		}
		appendIf(&v.uncancelled, isCancelledInTime && len(e.deliveries) > 0)
		appendIf(&v.neverScheduled, e.due == 0)
		appendIf(&v.dead, e.deadReason != "")

		slices.SortFunc(e.deliveries, func(a, b deliveryRecord) int { return cmp.Compare(a.at, b.at) })
		highestAttempt := 0
		for _, a := range e.deliveries {
			notBefore := e.due
			if a.attempt > 1 {
				notBefore = e.deliveries[0].at + int64(retryDelay)
			}
			appendIf(&v.early, a.at < max(notBefore, a.due))
			if k := getStatsAt(a.at); a.attempt <= highestAttempt {
				k.duplicateCount++
			} else {
				k.lateness, highestAttempt = append(k.lateness, time.Duration(a.at-a.due)), a.attempt
			}
		}
	}
	return v
}

// listViolations describes each count that exceeds its limit. Only a fault may cause duplicates.
func (v auditResult) listViolations(maxDuplicateCount int) (violations []string) {
	for kind, k := range v.statsByKind {
		faultCount := k.faultCount
		if kind == beforeFaults || kind == afterFaults {
			faultCount = 0
		}
		checkCount := func(name string, count, limit int) {
			if count > limit {
				violations = append(violations, fmt.Sprintf("%s: %d %s, expected at most %d", kind, count, name, limit))
			}
		}
		checkCount("duplicates", k.duplicateCount, faultCount*maxDuplicateCount)
		checkCount("lost", k.lostCount, 0)
	}
	return violations
}

// computeQuantile sorts d in place.
func computeQuantile(d []time.Duration, q float64) time.Duration {
	if len(d) == 0 {
		return 0
	}
	slices.Sort(d)
	return d[int(q*float64(len(d)-1))].Round(100 * time.Microsecond)
}

// auditDeliveries logs the results, and fails t for each violated guarantee. No child may be
// running.
func (l *deliveryLog) auditDeliveries(t testing.TB, maxDuplicateCount int) {
	t.Helper()
	v := l.computeAuditResult()
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "fault\ttimes\tlongest\tdelivered\tlost\tduplicates each\tlate p50\tp99\tmax")
	logged := map[string]bool{}
	for _, f := range l.faults {
		if k := v.statsByKind[f.kind]; !logged[f.kind] {
			logged[f.kind] = true
			fmt.Fprintf(w, "%s\t%d\t%v\t%d\t%d\t%.1f\t%v\t%v\t%v\n", f.kind, k.faultCount, k.downtime.Round(100*time.Millisecond), len(k.lateness), k.lostCount,
				float64(k.duplicateCount)/float64(k.faultCount), computeQuantile(k.lateness, 0.5), computeQuantile(k.lateness, 0.99), computeQuantile(k.lateness, 1))
		}
	}
	_ = w.Flush()
	t.Logf("%d faults, %d confirmed, %d cancelled or replaced in time; %d lost, %d early, %d delivered though cancelled, %d dead\n%s",
		len(l.faults)-1, l.confirmedCount, v.cancelledInTimeCount, len(v.lost), len(v.early), len(v.uncancelled), len(v.dead), &table)

	assert.Empty(t, v.listViolations(maxDuplicateCount))
	for _, n := range v.lost[:min(len(v.lost), 8)] {
		t.Logf("lost (one of %d): %s", len(v.lost), l.formatHistory(n))
	}
	assert.Positive(t, v.cancelledInTimeCount, "no Cancel returned before the due time of its message")
	for violation, numbers := range map[string][]uint64{
		"early": v.early, "delivered though cancelled in time": v.uncancelled,
		"never scheduled": v.neverScheduled, "dead": v.dead,
	} {
		for i := 0; i < len(numbers); i += 1 + len(numbers)/8 {
			t.Errorf("%s (one of %d): %s", violation, len(numbers), l.formatHistory(numbers[i]))
		}
	}
}

// formatHistory formats the times of message n, relative to the start of the last fault before its
// due time.
func (l *deliveryLog) formatHistory(n uint64) string {
	e := l.entries[n]
	i := l.findFaultIndex(e.due)
	formatOffset := func(at int64) string {
		if at == 0 {
			return "never"
		}
		return time.Duration(at - l.faults[i].startTime).Round(time.Millisecond).String()
	}
	s := fmt.Sprintf("message %d (keyed %t); fault %d (%s) ended %s; confirmed %s, cancelled %s, due %s",
		n, isKeyed(n), i, l.faults[i].kind, formatOffset(l.faults[i].endTime), formatOffset(e.confirmTime), formatOffset(e.cancelTime), formatOffset(e.due))
	for _, a := range e.deliveries {
		s += fmt.Sprintf(", attempt %d at %s", a.attempt, formatOffset(a.at))
	}
	if e.deadReason != "" {
		s += ", dead: " + e.deadReason
	}
	return s
}

// The audit must detect each kind of violation.
func TestAuditDetectsViolations(t *testing.T) {
	const due, retried = 100, 13
	l := newDeliveryLog()
	for n := uint64(1); n <= retried; n++ {
		l.recordEvent(event{Kind: scheduleStarted, N: n, Due: due})
		if n <= 9 || n == retried {
			l.recordEvent(event{Kind: scheduleConfirmed, N: n, At: 10})
		}
	}
	newDeliveryEvent := func(n uint64, at int64) event { return event{Kind: delivered, N: n, Attempt: 1, At: at, Due: at} }
	for _, e := range []event{
		newDeliveryEvent(1, due), newDeliveryEvent(1, due+1),
		newDeliveryEvent(3, due-1),
		{Kind: cancelConfirmed, N: 4, At: due - 1}, newDeliveryEvent(4, due),
		{Kind: cancelConfirmed, N: 5, At: due + 1}, newDeliveryEvent(5, due),
		{Kind: cancelStarted, N: 6, At: 20},
		{Kind: cancelStarted, N: 7, At: 20, Successor: 10},
		{Kind: cancelStarted, N: 8, At: 20, Successor: 11}, newDeliveryEvent(11, due),
		newDeliveryEvent(retried, due),
		newDeliveryEvent(99, due),
	} {
		l.recordEvent(e)
	}
	l.ensureEntry(9).deadReason = "test reason"

	v := l.computeAuditResult()
	assert.Equal(t, []uint64{2, 7, retried}, v.lost)
	assert.Equal(t, []uint64{3}, v.early)
	assert.Equal(t, []uint64{4}, v.uncancelled)
	assert.Equal(t, []uint64{99}, v.neverScheduled)
	assert.Equal(t, []uint64{9}, v.dead)
	assert.Equal(t, 1, v.statsByKind[beforeFaults].duplicateCount)
}

func TestFaultLimits(t *testing.T) {
	v := auditResult{statsByKind: map[string]*faultStats{
		"at the limits":   {faultCount: 2, duplicateCount: 20},
		"over the limits": {faultCount: 2, duplicateCount: 21, lostCount: 3},
		beforeFaults:      {faultCount: 1, lostCount: 1},
		afterFaults:       {faultCount: 1, duplicateCount: 1},
	}}
	assert.ElementsMatch(t, []string{
		"over the limits: 21 duplicates, expected at most 20",
		"over the limits: 3 lost, expected at most 0",
		"before any: 1 lost, expected at most 0",
		"after all: 1 duplicates, expected at most 0",
	}, v.listViolations(10))
}
