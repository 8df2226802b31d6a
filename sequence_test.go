package delayq_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
	_ "github.com/delayq/delayq/sqlite"
)

// sqliteSeedCount is low because SQLite is slow under the race detector.
const sqliteSeedCount = 3

// The same random operations must produce the same results on every backend.
func TestSameDeliveriesOnEveryBackend(t *testing.T) {
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			expected := runSequence(t, backends[0].backend, seed)
			compareBackend := func(name string, backend delayqtest.Backend) {
				actual := runSequence(t, backend, seed)
				for i := range expected {
					require.Equal(t, expected[i], actual[i], "%s differs from memory after:\n%s", name, strings.Join(expected[:i], "\n"))
				}
			}
			for _, b := range backends[1:] {
				compareBackend(b.name, b.backend)
			}
			if seed < sqliteSeedCount {
				compareBackend("sqlite", delayqtest.URL("sqlite://"+(&url.URL{Path: filepath.Join(t.TempDir(), "queue.db")}).EscapedPath()))
			}
		})
	}
}

// sequence makes random calls on one queue and logs each with its result.
type sequence struct {
	t     *testing.T
	rng   *rand.Rand
	q     delayq.Delayer
	clock *clock.Mock

	scheduled int
	leased    []*delayq.Delivery
	ids       map[string]delayq.ID // by body
	log       []string
}

// A broker keeps the order only among the messages that a receiver has prefetched,
// so a sequence has no more messages than one receiver prefetches.
const maxMessages = 55

var delays = []time.Duration{
	0, 0, 1, time.Millisecond, 250 * time.Millisecond, time.Second, time.Second, 3 * time.Second,
	17 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 26 * time.Hour,
}

func runSequence(t *testing.T, backend delayqtest.Backend, seed uint64) (log []string) {
	synctest.Test(t, func(t *testing.T) {
		s := sequence{t: t, rng: rand.New(rand.NewPCG(seed, 0)), clock: clock.NewMock(), ids: map[string]delayq.ID{}}
		var err error
		s.q, err = backend(t, s.clock)(t.Context(), url.Values{"queue": {"sequence"}})
		require.NoError(t, err)
		defer s.q.Close()

		live, dead := func() { s.receive("live", s.q) }, func() { s.receive("dead", s.q.Dead()) }
		steps := []func(){s.schedule, s.schedule, s.cancel, s.advance, s.advance, live, live, live, live, dead, s.settle, s.settle, s.settle, s.settle,
			s.rescheduleKey, s.readMessages}
		for range 300 {
			pickRandom(s.rng, steps)()
			synctest.Wait()
		}
		// The remaining messages must also match.
		s.clock.Add(slices.Max(delays))
		for s.receive("live", s.q) || s.receive("dead", s.q.Dead()) {
			require.Less(t, len(s.leased), 1000, "the queue never empties")
		}
		require.Greater(t, len(s.ids), 10, "the sequence delivered too little to compare")
		log = s.log
	})
	return log
}

func pickRandom[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

func (s *sequence) recordEvent(format string, args ...any) {
	s.log = append(s.log, fmt.Sprintf(format, args...))
}

func (s *sequence) pickKey() string { return pickRandom(s.rng, []string{"k1", "k2", "k3", "k4"}) }

func (s *sequence) schedule() {
	batch := make([]delayq.Message, min(pickRandom(s.rng, []int{1, 1, 1, 3}), maxMessages-s.scheduled))
	for i := range batch {
		s.scheduled++
		m := &batch[i]
		m.Body, m.After = []byte("m"+strconv.Itoa(s.scheduled)), pickRandom(s.rng, delays)
		if s.rng.IntN(5) < 2 {
			m.Key, m.IfAbsent = s.pickKey(), s.rng.IntN(3) == 0
		}
		s.recordEvent("schedule %s key=%q after %v, IfAbsent=%t", m.Body, m.Key, m.After, m.IfAbsent)
	}
	require.NoError(s.t, s.q.Schedule(s.t.Context(), batch...))
}

func (s *sequence) cancel() {
	key := s.pickKey()
	s.recordEvent("cancel %s", key)
	require.NoError(s.t, s.q.Cancel(s.t.Context(), key))
}

func (s *sequence) rescheduleKey() {
	if s.scheduled == maxMessages {
		return
	}
	key, delay := s.pickKey(), pickRandom(s.rng, delays)
	err := s.q.RescheduleMessage(s.t.Context(), key, s.clock.Now().Add(delay))
	if err == nil {
		s.scheduled++ // a broker stores another copy
	} else {
		require.ErrorIs(s.t, err, delayq.ErrNotFound)
	}
	s.recordEvent("reschedule %s after %v: found=%t", key, delay, err == nil)
}

// readMessages records one GetMessage, and the listings of live messages and of dead letters.
func (s *sequence) readMessages() {
	describeMessage := func(m delayq.MessageInfo) string {
		return fmt.Sprintf("%s key=%q %v attempt %d, due in %v, reason %q", m.Body, m.Key, m.State, m.Attempt, s.clock.Until(m.Due), m.Reason)
	}
	if info, err := s.q.GetMessage(s.t.Context(), s.pickKey()); !errors.Is(err, delayq.ErrNotFound) {
		require.NoError(s.t, err)
		s.recordEvent("get %s", describeMessage(info))
	}
	for _, filter := range []delayq.Filter{{}, {State: delayq.StateDead}} {
		var listing []string
		for m, err := range s.q.ListMessages(s.t.Context(), filter) {
			require.NoError(s.t, err)
			listing = append(listing, describeMessage(m))
		}
		s.recordEvent("list %v: %s", filter.State, strings.Join(listing, "; "))
	}
}

func (s *sequence) advance() {
	d := pickRandom(s.rng, delays)
	s.recordEvent("advance %v", d)
	s.clock.Add(d)
}

func (s *sequence) receive(name string, from delayq.Receiver) bool {
	d, err := from.TryReceive(s.t.Context())
	if errors.Is(err, delayq.ErrEmpty) {
		s.recordEvent("%s is empty", name)
		return false
	}
	require.NoError(s.t, err)
	s.recordEvent("%s delivers %s key=%q attempt %d, due %v ago, reason %q", name, d.Body, d.Key, d.Attempt, s.clock.Since(d.Due), d.Reason)
	if id, seen := s.ids[string(d.Body)]; seen {
		require.Equal(s.t, id, d.ID)
	}
	s.ids[string(d.Body)] = d.ID
	s.leased = append(s.leased, d)
	// Deliveries that time out at one instant are dead-lettered in an unspecified order.
	s.clock.Add(time.Nanosecond)
	return true
}

func (s *sequence) settle() {
	if len(s.leased) == 0 {
		return
	}
	i := s.rng.IntN(len(s.leased))
	d := s.leased[i]
	s.leased = slices.Delete(s.leased, i, i+1)
	actionNames := []string{"ack", "retry", "release", "dead-letter"}
	action := s.rng.IntN(len(actionNames))
	o := delayq.Outcome{Verb: delayq.VerbAck + delayq.Verb(action), After: pickRandom(s.rng, delays), Reason: strconv.Itoa(len(s.log))}
	err := d.Settle(s.t.Context(), o)
	if err != nil {
		require.ErrorIs(s.t, err, delayq.ErrStale)
	}
	s.recordEvent("%s %s (%v): stale=%t", actionNames[action], d.Body, o.After, err != nil)
}
