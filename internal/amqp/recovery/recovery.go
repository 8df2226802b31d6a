// Package recovery publishes a recorded message again, from its copy in the key stream, if the
// broker has stalled or lost it. Every handle that receives takes part:
//
//  1. A message that is overdue, and is not in the ready queue, gets a KeySuspect record.
//  2. A receiver that has the message answers with KeyHeld.
//  3. If none has answered after answerTimeout, the message is published under a new token,
//     which supersedes the original.
//
// The order of the records decides every race, so any number of handles can do this at once.
package recovery

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/keystream"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

const (
	passInterval = 500 * time.Millisecond
	// maxIdleInterval bounds the effect of a step of the clock.
	maxIdleInterval = time.Minute
	// brokerCountTimeout is how long the broker waits for a queue's length before it reports 0.
	brokerCountTimeout = 250 * time.Millisecond
	// droppedRetryDelay postpones the next suspicion of a token that has no copy.
	droppedRetryDelay = 24 * time.Hour
	// firstRoundTimeout covers the suspects of another handle that has exited.
	firstRoundTimeout = time.Duration(2*answerTimeout) + 4*passInterval
)

// Consumer is the handle's consumer of the ready queue.
type Consumer interface {
	// GetHeldTokens returns the tokens of the messages that are buffered or leased.
	GetHeldTokens() map[wire.Token]bool
	// SettledCount returns how many deliveries have been settled, other than by a release.
	SettledCount() uint64
}

// Config holds a Recoverer's settings and collaborators.
type Config struct {
	Spec     *topology.QueueSpec
	Clock    clock.Clock
	Log      *slog.Logger
	Keys     *keystream.Stream
	Consumer Consumer
	// Republish stores suspected messages again.
	Republish func(context.Context, []wire.Envelope) error
	// CountOverflow counts the messages that wait in the overflow stream.
	CountOverflow func(transport.Conn) (liveCount, deadCount int, err error)
}

// Recoverer is safe for concurrent use. It does nothing until Enable.
type Recoverer struct {
	cfg Config

	enabled, firstRoundDone  chan struct{}
	enable, finishFirstRound func()
	firstRoundAwaited        atomic.Bool
	getFirstRoundDeadline    func() time.Time
	lastRecoveryTime         atomic.Pointer[time.Time]

	// The rest belongs to the goroutine of Run.
	planner     planner
	streamProbe wait.ProbeBackoff
	hasStream   bool
}

// New returns a Recoverer that is not enabled.
func New(cfg Config) *Recoverer {
	enabled, firstRoundDone := make(chan struct{}), make(chan struct{})
	return &Recoverer{
		cfg: cfg, enabled: enabled, firstRoundDone: firstRoundDone,
		getFirstRoundDeadline: sync.OnceValue(func() time.Time { return time.Now().Add(firstRoundTimeout) }),
		enable:                sync.OnceFunc(func() { close(enabled) }), finishFirstRound: sync.OnceFunc(func() { close(firstRoundDone) }),
	}
}

// Enable records that the handle receives.
func (r *Recoverer) Enable() { r.enable() }

// LastRecoveryTime returns when, on the queue's clock, this handle last recovered a message, or the zero time.
func (r *Recoverer) LastRecoveryTime() time.Time {
	if t := r.lastRecoveryTime.Load(); t != nil {
		return *t
	}
	return time.Time{}
}

// AwaitFirstRound waits until the messages that were missing at Enable are recovered, so that
// a handle which exits once nothing is due receives them too. It does not wait through a fault.
// It reports whether the caller must check the queue again.
func (r *Recoverer) AwaitFirstRound(ctx context.Context) bool {
	if r.firstRoundAwaited.Load() {
		return false
	}
	roundCtx, cancel := context.WithDeadline(ctx, r.getFirstRoundDeadline())
	defer cancel()
	r.cfg.Keys.RunUntilFault(roundCtx, func(ctx context.Context) {
		select {
		case <-r.firstRoundDone:
		case <-ctx.Done():
		}
	})
	r.firstRoundAwaited.Store(ctx.Err() == nil)
	return ctx.Err() == nil
}

// AnswerSuspicions appends a KeyHeld for each suspect that the consumer has. It does not block.
func (r *Recoverer) AnswerSuspicions() {
	suspects := r.cfg.Keys.TakeSuspects()
	if len(suspects) == 0 {
		return
	}
	held := r.cfg.Consumer.GetHeldTokens()
	r.appendHeldRecords(slices.DeleteFunc(suspects, func(e *keyindex.Entry) bool { return !held[e.Token] }))
}

// Run works on one connection, once the Recoverer is enabled.
func (r *Recoverer) Run(s *reconnect.Session) {
	select {
	case <-r.enabled:
	case <-s.Ctx.Done():
	}
	r.streamProbe = wait.ProbeBackoff{}
	defer func() { r.planner.isAfterReconnect = true }()
	for s.Ctx.Err() == nil {
		idleInterval, err := r.runPass(s)
		if err != nil && s.Ctx.Err() == nil {
			r.cfg.Log.Debug("delayq: cannot check for overdue messages", "error", r.cfg.Spec.AddRemediation(err))
		}
		if err == nil {
			r.planner.isAfterReconnect = false
		}
		if idleInterval > 0 || err != nil {
			r.finishFirstRound()
		}
		wait.Sleep(s.Ctx, passInterval)
		select {
		case <-r.cfg.Keys.Changed():
			r.hasStream = true
		case <-time.After(min(idleInterval, maxIdleInterval) - passInterval):
		case <-s.Ctx.Done():
		}
	}
}

// runPass returns for how long there is no work unless the index changes. That is 0 while there are suspects.
func (r *Recoverer) runPass(s *reconnect.Session) (idleInterval time.Duration, err error) {
	if !r.hasStream && r.streamProbe.IsDue() {
		r.hasStream = transport.WithChannel(s.Conn, r.cfg.Spec.KeyStream.Check) == nil
		r.streamProbe.Postpone()
	}
	if !r.hasStream {
		return max(time.Until(r.streamProbe.Next), passInterval), nil
	}
	var work plan
	held, now := r.cfg.Consumer.GetHeldTokens(), r.cfg.Clock.Now().UnixNano()
	makePlan := func(index *keyindex.Index) { work = r.planner.planPass(index, held, now) }
	if !r.cfg.Keys.PeekIndex(makePlan) || work.hasCandidates() {
		if err := r.cfg.Keys.ReadIndex(s.Ctx, makePlan); err != nil {
			return 0, err
		}
	}
	r.appendHeldRecords(work.held)
	if err := r.excludeStored(s.Conn, &work); err != nil {
		return 0, err
	}
	if err := errors.Join(r.suspectMessages(s.Ctx, work.missing), r.recoverMessages(s.Ctx, work.unanswered)); err != nil || work.hasSuspects || work.hasCandidates() {
		return 0, err
	}
	return max(time.Duration(work.nextOverdueTime-now), passInterval), nil
}

// excludeStored removes from work the tokens whose messages may wait for a receiver on the broker.
func (r *Recoverer) excludeStored(conn transport.Conn, work *plan) error {
	if !work.hasCandidates() {
		return nil
	}
	var readyCount, otherCount int
	err := transport.WithChannel(conn, func(ch transport.Channel) (err error) {
		start := time.Now()
		if readyCount, err = transport.CountMessages(ch, r.cfg.Spec.Names.Ready); err != nil {
			return err
		}
		if readyCount == 0 && time.Since(start) >= brokerCountTimeout {
			return errors.New("the ready queue did not report its length in time")
		}
		otherCount, err = transport.CountMessages(ch, r.cfg.Spec.Names.Quarantine)
		return err
	})
	if err != nil {
		return err
	}
	if r.planner.excludeQueued(work, readyCount, r.cfg.Consumer.SettledCount()); otherCount == 0 && work.hasCandidates() {
		if otherCount, _, err = r.cfg.CountOverflow(conn); err != nil && !transport.HasCode(err, amqp.NotFound) {
			return err
		}
	}
	if otherCount > 0 {
		work.missing, work.unanswered = nil, nil
	}
	return nil
}

func (r *Recoverer) suspectMessages(ctx context.Context, missing []*keyindex.Entry) error {
	records := make([]wire.KeyRecord, len(missing))
	for i, e := range missing {
		records[i] = e.NewRecord(wire.KeySuspect)
	}
	err := r.cfg.Keys.Append(ctx, records...)
	if err == nil {
		r.planner.recordSuspects(missing, r.cfg.Clock.Now().UnixNano())
	}
	return err
}

func (r *Recoverer) appendHeldRecords(entries []*keyindex.Entry) {
	for _, e := range entries {
		r.cfg.Keys.AppendAsync(e.NewRecord(wire.KeyHeld), nil)
	}
}

func (r *Recoverer) recoverMessages(ctx context.Context, suspects []*keyindex.Entry) error {
	for len(suspects) > 0 {
		envelopes, readCount, err := r.cfg.Keys.ReadRetainedContents(ctx, suspects, r.cfg.Spec.Config.MaxBytes/4)
		if err == nil {
			err = r.cfg.Republish(ctx, envelopes)
		}
		if err != nil {
			return err
		}
		if len(envelopes) > 0 {
			r.lastRecoveryTime.Store(new(r.cfg.Clock.Now()))
		}
		r.cfg.Log.Warn("delayq: the broker has stalled or lost overdue messages", "recovered", len(envelopes), "without_copy", readCount-len(envelopes))
		if len(envelopes) < readCount { // ends the suspicion of those that have no copy, and has no effect on the others
			r.appendHeldRecords(suspects[:readCount])
			r.planner.recordSuspects(suspects[:readCount], r.cfg.Clock.Now().Add(droppedRetryDelay).UnixNano())
		}
		suspects = suspects[readCount:]
	}
	return nil
}
