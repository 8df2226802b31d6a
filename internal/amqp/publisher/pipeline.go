package publisher

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

const (
	// maxUnconfirmed bounds the broker's backlog, which counts against a route's
	// margin, and the cost of a confirm, which amqp091-go matches by a scan.
	maxUnconfirmed            = 2048
	maxConcurrentDeclarations = 4
	// declarationLeadTime plus a strategy's own margin is less than topology.MaxEarly.
	declarationLeadTime = 3 * time.Second
	// maxBlockedCount bounds the requests that wait for a declaration.
	maxBlockedCount = 1 << 16
)

// pipeline is a publisher on one connection. One goroutine writes and one reads
// confirms. Declarations run concurrently, so that a message that needs a new TTL
// queue delays no other.
type pipeline struct {
	Config
	inbox   *inbox
	session *reconnect.Session
	ch      transport.Channel
	router  topology.Router
	toReady *topology.Route
	// unconfirmed is in publishing order, which is the order of the confirms.
	unconfirmed      chan *Request
	finishedTasks    chan func() error
	declarationSlots chan struct{}

	// The rest belongs to the writer.
	unwritten    []*Request
	declaredAt   map[*topology.LazyTopology]int64
	blocked      map[*topology.LazyTopology][]*Request
	blockedCount int
	// declaringCount counts the running declarations, and unflushed holds the finished ones that created a queue.
	declaringCount int
	unflushed      []*topology.LazyTopology
	native         nativeState
}

func startPipeline(cfg Config, in *inbox, s *reconnect.Session) (_ *pipeline, err error) {
	p := &pipeline{
		Config: cfg, inbox: in, session: s, toReady: cfg.Spec.Names.NewRoute(cfg.Spec.Names.Ready),
		unconfirmed:      make(chan *Request, maxUnconfirmed),
		finishedTasks:    make(chan func() error),
		declarationSlots: make(chan struct{}, maxConcurrentDeclarations),
		declaredAt:       map[*topology.LazyTopology]int64{},
		blocked:          map[*topology.LazyTopology][]*Request{},
		native:           nativeState{probe: &topology.LazyTopology{}, horizons: map[bool]int64{}},
	}
	if cfg.Strategy != nil {
		if p.router, err = cfg.Strategy.Connect(s, cfg.Clock); err != nil {
			return nil, err
		}
	}
	if p.ch, err = s.OpenChannel(); err != nil {
		return nil, err
	}
	if err := p.ch.Confirm(false); err != nil {
		return nil, err
	}
	// Both have capacity for everything in flight, because amqp091-go stalls on a full one.
	confirms := p.ch.NotifyPublish(make(chan amqp.Confirmation, maxUnconfirmed))
	returns := p.ch.NotifyReturn(make(chan amqp.Return, maxUnconfirmed))
	s.Go(func() error { return p.readConfirms(confirms, returns) })
	s.Go(p.runWriter)
	return p, nil
}

func (p *pipeline) readConfirms(confirms <-chan amqp.Confirmation, returns <-chan amqp.Return) error {
	for {
		select {
		case <-p.session.Ctx.Done():
			return nil
		case c, ok := <-confirms:
			if !ok {
				return p.session.WaitForCloseError(amqp.ErrClosed)
			}
			// A return precedes its confirm. It means that a queue was deleted, and a
			// new session declares everything again.
			if len(returns) > 0 {
				return &topology.UnroutableError{Exchange: (<-returns).Exchange}
			}
			if r := <-p.unconfirmed; c.Ack {
				r.confirm()
			} else {
				p.inbox.resendAfterNack(r)
			}
		}
	}
}

func (p *pipeline) runWriter() error {
	p.unwritten = p.inbox.takeResends()
	for {
		for len(p.unwritten) > 0 {
			r := p.unwritten[0]
			p.unwritten[0], p.unwritten = nil, p.unwritten[1:]
			if err := p.publishRequest(r); err != nil {
				return err
			}
		}
		submissions := p.inbox.submissions
		if p.blockedCount >= maxBlockedCount {
			submissions = nil
		}
		var err error
		select {
		case <-p.session.Ctx.Done():
			return nil
		case <-p.inbox.resendsReady:
			p.unwritten = p.inbox.takeResends()
		case finish := <-p.finishedTasks:
			err = finish()
		case r := <-submissions:
			err = p.publishRequest(r)
		}
		if err != nil {
			return err
		}
	}
}

func (p *pipeline) publishRequest(r *Request) error {
	if r.batch.hasEnded() {
		return nil
	}
	route, undeclared := p.chooseRoute(r, p.Clock.Now().UnixNano())
	if undeclared != nil {
		for _, t := range route.Needs { // all at once, so that they share a flush
			if p.needsDeclaration(t, r) {
				p.startDeclaration(t)
			}
		}
		p.blockOnDeclaration(undeclared, r)
		return nil
	}
	if !r.beginWrite() {
		return nil
	}
	r.pinnedRoute = nil
	select {
	case p.unconfirmed <- r:
	case <-p.session.Ctx.Done():
		p.unwritten = append(p.unwritten, r)
		return p.session.Ctx.Err()
	}
	if err := p.ch.Publish(route.Exchange, route.Key, !r.Optional && !route.BypassesQueues, false, r.buildPublishing(route)); err != nil {
		return p.session.WaitForCloseError(err)
	}
	return nil
}

// chooseRoute returns r's route, and the part of it that must be declared first, if any.
func (p *pipeline) chooseRoute(r *Request, now int64) (*topology.Route, *topology.LazyTopology) {
	if r.To != nil {
		return r.To, p.findUndeclared(r.To, r)
	}
	if route := p.selectNativeRoute(r, now); route != nil {
		if !p.native.isProbed {
			return route, p.native.probe
		}
		p.extendHorizon(r, now)
		return route, nil
	}
	if r.pinnedRoute != nil && now <= r.pinnedUntil {
		return r.pinnedRoute, p.findUndeclared(r.pinnedRoute, r)
	}
	route := p.getRoute(r.Until - now)
	if p.findUndeclared(route, r) == nil {
		return route, nil
	}
	// The correct route changes as time passes, so slow declarations might never
	// catch up. The second attempt is early enough to stay valid while they finish.
	r.pinnedUntil = now
	if r.pinnedRoute != nil {
		r.pinnedUntil += int64(declarationLeadTime)
		route = p.getRoute(r.Until - r.pinnedUntil)
	}
	r.pinnedRoute = route
	return route, p.findUndeclared(route, r)
}

func (p *pipeline) getRoute(delay int64) *topology.Route {
	if route := p.router(time.Duration(delay)); route.Exchange != "" {
		return &route
	}
	return p.toReady
}

func (p *pipeline) findUndeclared(route *topology.Route, r *Request) *topology.LazyTopology {
	for _, t := range route.Needs {
		if p.needsDeclaration(t, r) {
			return t
		}
	}
	return nil
}

func (p *pipeline) needsDeclaration(t *topology.LazyTopology, r *Request) bool {
	at, ok := p.declaredAt[t]
	return !ok || (r.RedeclareBefore != 0 && at <= r.RedeclareBefore)
}

// drainPending returns the unconfirmed requests, once the session's goroutines have returned.
func (p *pipeline) drainPending() (written, unwritten []*Request) {
	for len(p.unconfirmed) > 0 {
		written = append(written, <-p.unconfirmed)
	}
	unwritten = p.unwritten
	for _, blocked := range p.blocked {
		unwritten = append(unwritten, blocked...)
	}
	for _, r := range unwritten {
		r.pinnedRoute = nil // it belongs to this connection
	}
	return written, unwritten
}
