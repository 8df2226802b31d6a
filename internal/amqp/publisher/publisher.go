// Package publisher pipelines confirmed publishes from any number of callers over
// one connection. It declares a route on first use, and resends after a failure.
package publisher

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/wait"
)

// Config holds a Publisher's settings and collaborators.
type Config struct {
	Role        string
	Spec        *topology.QueueSpec
	Clock       clock.Clock
	Connections *reconnect.Group
	// Strategy is nil if every request has a fixed destination.
	Strategy topology.DelayStrategy
	// OnDeclared, if set, is called after each declaration. The optional requests
	// that it returns are published ahead of the messages that need the topology.
	OnDeclared func(*topology.LazyTopology) []Request
	// IsUnannounced, if set, reports whether a topology that exists has a queue which no handle has
	// announced. Its creator may not have flushed it yet, so this handle flushes too.
	IsUnannounced func(transport.Conn, *topology.LazyTopology) bool
	// OnHorizon, if set, returns the optional request which announces that a keyed or an unkeyed
	// message may be natively delayed until horizon.
	OnHorizon func(isKeyed bool, horizon time.Time) Request
}

// Publisher is safe for concurrent use. It connects on first use.
type Publisher struct {
	// Connection is for the owner to start, observe and stop.
	Connection *reconnect.Connection

	cfg   Config
	inbox *inbox
	// pipeline is used only on the connection's goroutine.
	pipeline *pipeline
}

// New returns a Publisher that has not connected.
func New(cfg Config) *Publisher {
	p := &Publisher{cfg: cfg, inbox: &inbox{submissions: make(chan *Request, 256), resendsReady: make(chan struct{}, 1)}}
	p.Connection = cfg.Connections.NewPublishConnection(cfg.Role, func(s *reconnect.Session) (err error) {
		p.pipeline, err = startPipeline(cfg, p.inbox, s)
		return err
	}, p.endPipeline)
	return p
}

// Send returns when the broker has confirmed every request. Any error is a
// *delayq.UnconfirmedError or a *delayq.RefusedError.
func (p *Publisher) Send(ctx context.Context, requests ...Request) error {
	if len(requests) == 0 {
		return nil
	}
	p.Connection.Start()
	b, unsent := newBatch(len(requests)), make([]*Request, len(requests))
	for i := range requests {
		requests[i].batch, unsent[i] = b, &requests[i]
	}
	// The earliest go first. That also batches the messages of each TTL queue, which
	// costs the broker far less than one at a time.
	slices.SortStableFunc(unsent, func(a, b *Request) int { return cmp.Compare(a.Until, b.Until) })
	for !b.hasEnded() {
		submissions, next := p.inbox.submissions, (*Request)(nil)
		if len(unsent) > 0 {
			next = unsent[0]
		} else {
			submissions = nil
		}
		select {
		case submissions <- next:
			unsent = unsent[1:]
		case <-b.done:
		case <-ctx.Done():
			b.fail(ctx.Err())
		case <-p.Connection.Done():
			b.fail(delayq.ErrClosed)
		}
	}
	if b.err == nil && b.refusal == nil {
		return nil
	}
	return NewBatchError(b.err == nil, cmp.Or(b.err, b.refusal), len(requests), func(i int) bool { return !requests[i].confirmed })
}

// SendAsync publishes r and reports no result.
func (p *Publisher) SendAsync(r Request) {
	r.batch = newBatch(1)
	p.inbox.addResends(&r)
}

// endPipeline passes what the last connection left unconfirmed to the next.
func (p *Publisher) endPipeline(err error) {
	var attempted, unwritten []*Request
	permanent := p.cfg.Spec.IsPermanentError(err)
	if p.pipeline != nil {
		attempted, unwritten = p.pipeline.drainPending()
	} else { // the connection failed before it could publish
		for attempted = p.inbox.takeResends(); permanent && len(p.inbox.submissions) > 0; {
			attempted = append(attempted, <-p.inbox.submissions)
		}
	}
	p.pipeline = nil
	for _, r := range attempted {
		if permanent || (r.Optional && r.written) { // an optional request may be what ended the connection
			r.batch.refuseAll(p.cfg.Spec.AddRemediation(err))
		}
	}
	pending := slices.Concat(attempted, unwritten, p.inbox.takeResends())
	p.inbox.addResends(slices.DeleteFunc(pending, func(r *Request) bool { return r.batch.hasEnded() })...)
}

// inbox holds the requests that wait for a pipeline.
type inbox struct {
	submissions chan *Request

	mu           sync.Mutex
	resends      []*Request
	resendsReady chan struct{}
}

func (in *inbox) addResends(requests ...*Request) {
	in.mu.Lock()
	in.resends = append(in.resends, requests...)
	in.mu.Unlock()
	wait.Signal(in.resendsReady)
}

func (in *inbox) takeResends() []*Request {
	in.mu.Lock()
	defer in.mu.Unlock()
	requests := in.resends
	in.resends = nil
	return requests
}

// resendAfterNack retries for about 13 s, which is longer than a leader election.
func (in *inbox) resendAfterNack(r *Request) {
	const firstDelay, maxNackCount = 50 * time.Millisecond, 8
	r.batch.update(func() { r.batch.nacked = true })
	if r.nackCount == maxNackCount {
		r.batch.fail(ErrNacked)
		return
	}
	r.nackCount++
	time.AfterFunc(firstDelay<<(r.nackCount-1), func() { in.addResends(r) })
}
