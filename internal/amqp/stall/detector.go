// Package stall detects TTL queues whose dead-letter worker is blocked, as it can be
// for minutes after a broker restart. AMQP does not count the messages that a worker
// holds, so a probe message is sent through each worker into the control stream.
package stall

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// ProbeTimeout is how long a worker may hold a probe before its queue is reported.
	ProbeTimeout = 8 * time.Second
	// task is claimed for one round of probes. Its cursor's version is the last round's number.
	task = "probe"
	// retryInterval is the broker's default dead_letter_worker_publisher_confirm_timeout.
	retryInterval = 3 * time.Minute
	// maxStallDuration ends the wait for a probe that was deleted with its queue. A worker
	// retries at the first or the second expiry of its timer.
	maxStallDuration = 2*retryInterval + ProbeTimeout

	pollInterval = 500 * time.Millisecond
	// publishTimeout allows for a broker that is slow after a boot. A claim that is stored after
	// its timeout would exclude every handle until it expires.
	publishTimeout = 15 * time.Second
	// maxRetryDelay applies to a broker that has no control stream.
	maxRetryDelay = time.Minute
)

// NewError returns an error that matches delayq.ErrStalled, and names the broker setting.
func NewError(format string, args ...any) error {
	return &topology.RemediationError{
		Cause: fmt.Errorf("%w: %s", delayq.ErrStalled, fmt.Sprintf(format, args...)),
		Fix: "wait 3 to 6 minutes for the broker's retry, and shorten later stalls by setting " +
			"dead_letter_worker_publisher_confirm_timeout to 5000 in advanced.config",
	}
}

// Observer receives each result of a Detector's probes: nil, or an error from NewError.
// Pass it to delayq.WithExtension. It must not block.
type Observer func(error)

// Config holds a Detector's collaborators.
type Config struct {
	Spec      *topology.QueueSpec
	Control   *control.Log
	Publisher *publisher.Publisher
	Log       *slog.Logger
	Clock     clock.Clock
	// LastRecoveryTime returns when the handle last republished an overdue message, or the zero time.
	LastRecoveryTime func() time.Time
	// Extensions are the handle's options, which may include an Observer.
	Extensions []any
}

// Detector is safe for concurrent use. It sends nothing before the first call of Check.
type Detector struct {
	cfg     Config
	prober  prober
	enabled chan struct{}
	enable  func()

	mu  sync.Mutex
	err error
}

// New returns a Detector that has no result.
func New(cfg Config) *Detector {
	enabled := make(chan struct{})
	return &Detector{cfg: cfg, prober: newProber(cfg), enabled: enabled, enable: sync.OnceFunc(func() { close(enabled) })}
}

// Check returns an error if the last probes found a blocked worker, or if a recent recovery
// shows that a worker may hold messages. It does not block.
func (d *Detector) Check() error {
	d.enable()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err != nil {
		return d.err
	}
	if t := d.cfg.LastRecoveryTime(); !t.IsZero() && d.cfg.Clock.Since(t) < retryInterval && len(d.prober.listTTLQueues()) > 0 {
		return NewError("overdue keyed messages had to be republished %v ago, so messages without a key can be late", d.cfg.Clock.Since(t).Round(time.Second))
	}
	return nil
}

// Run checks the TTL queues once for the connection s. A stall begins at a boot, which
// ends every connection.
func (d *Detector) Run(s *reconnect.Session) {
	select {
	case <-d.enabled:
	case <-s.Ctx.Done():
		return
	}
	if len(d.prober.routes) == 0 {
		d.setResult(nil)
		return
	}
	for start := time.Now(); s.Ctx.Err() == nil; {
		round, err := d.awaitRound(s)
		if err == nil {
			err = d.awaitProbes(s, round)
		}
		if err == nil {
			return
		}
		d.cfg.Log.Debug("delayq: cannot probe the TTL queues", "error", err)
		wait.Sleep(s.Ctx, min(pollInterval+time.Since(start)/4, maxRetryDelay))
	}
}

// awaitRound returns the number of a round of probes that ended after the call began. It
// sends that round unless another handle does.
func (d *Detector) awaitRound(s *reconnect.Session) (round int64, err error) {
	log := d.cfg.Control
	if err := log.Refresh(s.Conn); err != nil {
		return 0, err
	}
	round = log.GetCursor(task).Version + 1
	for log.GetCursor(task).Version < round {
		if won, err := d.claimAndProbe(s); won || err != nil {
			return round, err
		}
		wait.Sleep(s.Ctx, pollInterval)
		if err := refreshLog(s, log); err != nil {
			return 0, err
		}
	}
	return round, nil
}

// claimAndProbe sends a round if it wins the claim. The claim also proves that the control
// stream accepts messages, so that no probe occupies a worker for lack of a destination.
func (d *Detector) claimAndProbe(s *reconnect.Session) (won bool, err error) {
	log := d.cfg.Control
	claimCtx, cancel := context.WithTimeout(s.Ctx, publishTimeout)
	defer cancel()
	claim, won, err := log.ClaimTask(claimCtx, s.Conn, task)
	if !won {
		return false, err
	}
	if err := d.prober.sendRound(s, log.GetCursor(task).Version+1); err != nil {
		return true, err
	}
	releaseCtx, cancel := context.WithTimeout(s.Ctx, publishTimeout)
	defer cancel()
	return true, log.ReleaseTask(releaseCtx, claim, wire.Cursor{})
}

// awaitProbes updates the result until every probe of round has arrived.
func (d *Detector) awaitProbes(s *reconnect.Session, round int64) error {
	for start := time.Now(); ; wait.Sleep(s.Ctx, pollInterval) {
		elapsed := time.Since(start) // before the read, which can be slow
		if err := refreshLog(s, d.cfg.Control); err != nil {
			return err
		}
		names := d.cfg.Control.ListPendingProbes(round)
		if len(names) == 0 || elapsed > maxStallDuration {
			d.setResult(nil)
			return nil
		}
		if elapsed >= ProbeTimeout {
			d.setResult(NewError("the dead-letter worker of %q has held a probe for over %v (blocked TTL queues: %d)", names[0], ProbeTimeout, len(names)))
		}
	}
}

func refreshLog(s *reconnect.Session, log *control.Log) error {
	if err := s.Ctx.Err(); err != nil {
		return err
	}
	return log.Refresh(s.Conn)
}

func (d *Detector) setResult(err error) {
	d.mu.Lock()
	previous := d.err
	d.err = err
	d.mu.Unlock()
	if err != nil && previous == nil {
		d.cfg.Log.Warn("delayq: a TTL queue is stalled", "error", err)
	}
	for _, extension := range d.cfg.Extensions {
		if observe, ok := extension.(Observer); ok {
			observe(err)
		}
	}
}
