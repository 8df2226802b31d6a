// Package control is a queue's control stream, through which handles share the
// names of its TTL queues and the overflow cursors, and claim tasks.
package control

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// ClaimTimeout is how long a claim that is not released excludes other handles.
const ClaimTimeout = 20 * time.Second

// State is the result of applying control records in order. It is safe for concurrent use.
type State struct {
	mu      sync.Mutex
	queues  map[string]bool
	cursors map[string]wire.Cursor
	claims  map[string]wire.Claim
	probes  map[string]wire.Probe
}

// NewState returns the state of an empty stream.
func NewState() *State {
	return &State{queues: map[string]bool{}, cursors: map[string]wire.Cursor{}, claims: map[string]wire.Claim{}, probes: map[string]wire.Probe{}}
}

// NewClaim returns a claim for task that starts now.
func NewClaim(task string) wire.Claim {
	return wire.Claim{Task: task, Token: rand.Text(), Time: time.Now().UnixMilli()}
}

// Apply reads the next record.
func (s *State) Apply(r wire.ControlRecord) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range r.Queues {
		s.queues[name] = true
	}
	for task, cursor := range r.Cursors {
		if cursor.Version > s.cursors[task].Version {
			s.cursors[task] = cursor
		}
	}
	for name, probe := range r.Probes {
		s.probes[name] = wire.Probe{Expired: max(probe.Expired, s.probes[name].Expired), Arrived: max(probe.Arrived, s.probes[name].Arrived)}
	}
	if s.claims[r.Release.Task] == r.Release {
		delete(s.claims, r.Release.Task)
	}
	if r.Claim.Task != "" && getRemainder(s.claims[r.Claim.Task], time.UnixMilli(r.Claim.Time)) == 0 {
		s.claims[r.Claim.Task] = r.Claim
	}
}

// getRemainder returns how long claim is valid after now. A claim from the future,
// written under clock skew, expires likewise.
func getRemainder(claim wire.Claim, now time.Time) time.Duration {
	if claim.Token == "" {
		return 0
	}
	return max(ClaimTimeout-now.Sub(time.UnixMilli(claim.Time)).Abs(), 0)
}

func (s *State) getClaim(task string) wire.Claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claims[task]
}

// GetClaimRemainder returns how long task stays claimed, or 0 if it is free.
func (s *State) GetClaimRemainder(task string) time.Duration {
	return getRemainder(s.getClaim(task), time.Now())
}

// GetCursor returns task's position in the overflow stream.
func (s *State) GetCursor(task string) wire.Cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cursors[task]
}

// GetProbe returns the progress of a TTL queue's stall probes.
func (s *State) GetProbe(queue string) wire.Probe {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.probes[queue]
}

// ListPendingProbes returns, sorted, the TTL queues whose dead-letter worker has
// received a probe of round or a later round, and forwarded none.
func (s *State) ListPendingProbes(round int64) (queues []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, probe := range s.probes {
		if probe.Expired >= round && probe.Arrived < round {
			queues = append(queues, name)
		}
	}
	slices.Sort(queues)
	return queues
}

// TakeSnapshot returns a record of all the queues and cursors.
func (s *State) TakeSnapshot() wire.ControlRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	return wire.ControlRecord{Queues: slices.Sorted(maps.Keys(s.queues)), Cursors: maps.Clone(s.cursors)}
}
