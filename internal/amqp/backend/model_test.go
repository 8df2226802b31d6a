package backend_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keystream"
)

// The processes of the model are producers, then receivers, then compactors.
const (
	producerCount, receiverCount, compactorCount = 2, 2, 2

	firstCompactor = producerCount + receiverCount
	processCount   = firstCompactor + compactorCount
	operationCount = 18
)

var (
	modelKeys   = []string{"k0", "k1", "k2"}
	modelDelays = []time.Duration{0, 300 * time.Millisecond, 3 * time.Second, time.Minute, 30 * time.Hour}
	// modelLimits start a snapshot after about two operations, and relocate content after about ten.
	modelLimits = keystream.Limits{RetentionBytes: 3 << 10, MinTrafficBytes: 400}
)

// Each seed is one script of keyed operations. It runs once for every step of every process,
// which is killed at that step, while old key records are duplicated and two handles compact.
// Every result and delivery must agree with keySpec. With -short, it samples the steps.
func TestKeysSurviveACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	stride := 1
	if testing.Short() {
		stride = 11
	}
	for seed, scheme := range []string{"amqp", "amqp+plugin"} {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			coverage := modelCoverage{}
			for killedIndex := range processCount {
				for step, crashed := 1, true; crashed; step += stride {
					runWithMockClock(t, scheme, func(f *fixture) {
						crashed = runModel(f, uint64(seed), killedIndex, step, coverage)
					})
					require.False(t, t.Failed(), "process %d was killed at step %d", killedIndex, step)
					coverage["run"]++
				}
			}
			require.Greater(t, coverage["run"], 200/stride)
			for _, event := range []string{"reschedule", "IfAbsent", "cancel", "retry", "relocation", "concurrent snapshots", "abandoned snapshot"} {
				require.Positive(t, coverage[event], "no run included: %s", event)
			}
		})
	}
}

// modelCoverage counts events by name, so that a script that misses a feature fails.
type modelCoverage map[string]int

type model struct {
	*fixture
	rng        *rand.Rand
	processes  [processCount]*process
	specs      map[string]*keySpec
	compaction *compactionScheduler
	coverage   modelCoverage
	killStep   int
	// unconfirmedKey is the key of the previous operation, if its process was killed.
	unconfirmedKey string
}

func runModel(f *fixture, seed uint64, killedIndex, killStep int, coverage modelCoverage) (crashed bool) {
	m := &model{fixture: f, rng: rand.New(rand.NewPCG(seed, 0)), specs: map[string]*keySpec{}, compaction: newCompactionScheduler(f), coverage: coverage}
	m.killStep = killStep
	for _, key := range modelKeys {
		m.specs[key] = newKeySpec()
	}
	var steps atomic.Int64
	for i := range m.processes {
		m.startModelProcess(i, func(p *process) {
			if i == killedIndex && steps.Add(1) == int64(killStep) {
				p.kill()
			}
		})
	}
	for n := range operationCount {
		m.applyOperation(n)
		m.duplicateRecord(m.rng.Float64())
		m.stepCompactors()
		if wait := modelDelays[m.rng.IntN(len(modelDelays)-1)]; m.rng.IntN(3) == 0 {
			m.advanceBy(wait)
			m.drainQueue()
		}
	}
	m.compaction.stop()
	m.checkLiveMessages()
	for range 2 {
		m.advanceBy(31 * time.Hour)
		m.drainQueue()
	}
	crashed = steps.Load() >= int64(killStep)
	m.checkLiveMessages()
	m.checkReplicas()
	return crashed
}

func (m *model) startModelProcess(i int, step func(*process)) {
	if i < firstCompactor {
		m.processes[i] = m.startProcess(step)
	} else {
		m.processes[i] = m.startProcess(step, delayq.WithExtension(modelLimits))
		m.runInProcess(i, func(ctx context.Context, p *process) { _, _ = p.GetMessage(ctx, "unused") }) // starts its reader
	}
}

// runInProcess runs operation in process i, and replaces the process if it was killed.
func (m *model) runInProcess(i int, operation func(context.Context, *process)) (survived bool) {
	ctx, cancel := context.WithTimeout(m.ctx, time.Second)
	defer cancel()
	operation(ctx, m.processes[i])
	synctest.Wait()
	if !m.processes[i].isKilled() {
		return true
	}
	require.NoError(m, m.processes[i].Close())
	m.startModelProcess(i, nil)
	return false
}

func (m *model) requireObservation(key string, agrees func(keyValue) bool, format string, args ...any) {
	m.Helper()
	if possible, ok := m.specs[key].observe(agrees); !ok {
		m.Fatalf("key %s at %d: %s, but its possible states are %+v", key, m.clock.Now().UnixNano(), fmt.Sprintf(format, args...), possible)
	}
}

func (m *model) applyOperation(n int) {
	key, kind := modelKeys[m.rng.IntN(len(modelKeys))], m.rng.IntN(8)
	if m.unconfirmedKey != "" { // the next operation must cover what the killed one left behind
		key, m.unconfirmedKey = m.unconfirmedKey, ""
		kind = []int{0, 0, kind}[m.killStep%3] // a Cancel after two of every three steps
	}
	spec, due := m.specs[key], m.clock.Now().Add(modelDelays[m.rng.IntN(len(modelDelays))])
	m.runInProcess(m.rng.IntN(producerCount), func(ctx context.Context, p *process) {
		var err error
		var update keyUpdate
		isCancel, isOverwrite := kind == 0, kind <= 2
		switch {
		case isCancel:
			update, err = removeValue, p.Cancel(ctx, key)
			m.coverage["cancel"]++
		case kind <= 4:
			body := strconv.Itoa(n)
			update = newScheduleUpdate(keyValue{body, due.UnixNano()}, !isOverwrite)
			if err = p.Schedule(ctx, delayq.Message{Key: key, At: due, Body: []byte(body), IfAbsent: !isOverwrite}); !isOverwrite {
				m.coverage["IfAbsent"]++
			}
		default:
			update, err = newMoveUpdate(due.UnixNano()), p.RescheduleMessage(ctx, key, due)
			if errors.Is(err, delayq.ErrNotFound) {
				m.requireObservation(key, func(v keyValue) bool { return !v.isLive() }, "RescheduleMessage returned ErrNotFound")
				return
			} else if err == nil {
				m.requireObservation(key, keyValue.isLive, "RescheduleMessage returned nil")
				m.coverage["reschedule"]++
			}
		}
		if err == nil {
			spec.applyConfirmed(update, isOverwrite)
		} else {
			require.True(m, p.isKilled(), "operation %d: %v", n, err)
			spec.applyUnconfirmed(update, !isCancel)
			m.unconfirmedKey = key
		}
	})
}

// drainQueue calls the receivers in rotation until each finds the queue empty. No key may then be due.
func (m *model) drainQueue() {
	now := m.clock.Now().UnixNano()
	for i, idleCount := 0, 0; idleCount < receiverCount; i++ {
		var d *delayq.Delivery
		var update keyUpdate
		survived := m.runInProcess(producerCount+i%receiverCount, func(ctx context.Context, p *process) {
			var err error
			if d, err = p.TryReceive(ctx); err != nil {
				require.True(m, errors.Is(err, delayq.ErrEmpty) || p.isKilled(), "TryReceive: %v", err)
				return
			}
			actual := keyValue{string(d.Body), d.Due.UnixNano()}
			m.requireObservation(d.Key, func(v keyValue) bool { return v == actual && v.due <= now }, "%+v was delivered", actual)
			if n, _ := strconv.Atoi(actual.body); n%2 == 0 && d.Attempt == 1 {
				delay := modelDelays[n/2%3]
				update, err = newMoveUpdate(now+int64(delay)), d.Retry(ctx, delay)
				m.coverage["retry"]++
			} else {
				update, err = removeValue, d.Ack(ctx)
			}
			require.True(m, err == nil || p.isKilled(), "settlement: %v", err)
		})
		if d != nil && survived {
			m.specs[d.Key].applyConfirmed(update, false)
		} else if d != nil {
			m.specs[d.Key].applyUnconfirmed(update, update(keyValue{body: "any"}).isLive())
		}
		if idleCount++; d != nil || !survived {
			idleCount = 0
		}
	}
	for _, key := range modelKeys {
		m.requireObservation(key, func(v keyValue) bool { return !v.isLive() || v.due > now }, "nothing was delivered")
	}
}

// checkLiveMessages reads every key from a new handle, which starts at the last snapshot.
func (m *model) checkLiveMessages() {
	q := m.openHandle("")
	for _, key := range modelKeys {
		var actual keyValue
		if info, err := q.GetMessage(m.ctx, key); !errors.Is(err, delayq.ErrNotFound) {
			require.NoError(m, err)
			actual = keyValue{string(info.Body), info.Due.UnixNano()}
		}
		m.requireObservation(key, func(v keyValue) bool { return v == actual }, "GetMessage returned %+v", actual)
	}
	require.Zero(m, m.Depth(deadQueue))
	require.NoError(m, q.Close())
}
