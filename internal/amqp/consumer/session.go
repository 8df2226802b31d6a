package consumer

import (
	"errors"
	"sync"

	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/quarantine"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/duequeue"
)

// session is a consumer on one connection. One goroutine, its control loop, makes
// every call that waits for the broker.
type session struct {
	state          *sessionState
	link           *reconnect.Session
	returner       *returner
	leaseManager   *leaseManager
	dispatcher     *dispatcher
	subscriptions  *subscriptions
	backlogFetcher *backlogFetcher
}

func newSession(shared *sharedState, link *reconnect.Session, ch transport.Channel) *session {
	cfg, names := &shared.Spec.Config, &shared.Spec.Names
	state := &sessionState{
		sharedState: shared, quarantine: quarantine.NewTracker(), controlLoopDeadline: duequeue.MinTime,
		flow: flowcontrol.NewController(flowcontrol.Limits{MaxBytes: cfg.MaxBytes, MaxPrefetch: shared.Spec.GetMaxPrefetch(), MaxUnacked: cfg.MaxUnacked}),
	}
	s := &session{state: state, link: link}
	s.returner = &returner{state: state, link: link, acks: transport.NewAcker(ch), returnsConfirmed: make(chan struct{}, 1), deferredAcksSent: make(chan struct{}, 1)}
	s.leaseManager = &leaseManager{state: state, link: link, returner: s.returner}
	s.dispatcher = &dispatcher{state: state, returner: s.returner}
	s.subscriptions = &subscriptions{
		state: state, link: link, ch: ch, dispatcher: s.dispatcher,
		main:       source{queue: names.Ready, current: &state.mainConsumer},
		quarantine: source{queue: names.Quarantine, quarantined: true, current: &state.quarantineConsumer},
	}
	if shared.DeadLettered {
		s.subscriptions.main.queue = names.Dead
	}
	s.backlogFetcher = &backlogFetcher{state: state, subscriptions: s.subscriptions, returner: s.returner}
	return s
}

func (s *session) start() {
	s.link.Go(func() error {
		if err := s.returner.acks.Run(s.link.Ctx); err != nil {
			return s.link.WaitForCloseError(err)
		}
		return nil
	})
	s.link.Go(s.runControlLoop)
}

func (s *session) runControlLoop() error {
	for {
		step, ok := s.awaitStep()
		if !ok {
			return s.closeSession()
		}
		if err := s.executeStep(step); err != nil {
			return err
		}
	}
}

// awaitStep returns false when the session ends.
func (s *session) awaitStep() (flowcontrol.Step, bool) {
	state := s.state
	state.mu.Lock()
	defer state.mu.Unlock()
	for s.link.Ctx.Err() == nil {
		step := state.flow.Plan(state.takeSnapshot(), state.now(), state.hasDemand || state.receiveWaiters.WaiterCount() > 0)
		state.hasDemand = false
		if step.Kind != flowcontrol.StepWait {
			return step, true
		}
		state.controlLoopDeadline = step.Until
		_ = state.controlLoop.Wait(s.link.Ctx, &state.mu, state.Clock, step.Until) // the loop checks the context
		state.controlLoopDeadline = duequeue.MinTime
	}
	return flowcontrol.Step{}, false
}

func (s *session) executeStep(step flowcontrol.Step) (err error) {
	switch u := s.subscriptions; step.Kind {
	case flowcontrol.StepExpireLeases:
		s.leaseManager.expireLeases()
	case flowcontrol.StepFetchBacklog:
		err = s.backlogFetcher.fetchBacklog()
	case flowcontrol.StepRequeueExcess:
		err = s.requeueExcessMessages()
	case flowcontrol.StepCancelConsumers:
		err = u.cancelConsumers()
	case flowcontrol.StepReplaceMainConsumer:
		s.state.mu.Lock()
		s.state.flow.RecordPrefetch(step.Prefetch)
		s.state.mu.Unlock()
		_, err = u.replaceConsumer(u.main, step.Prefetch)
	case flowcontrol.StepReplaceQuarantineConsumer:
		_, err = u.replaceConsumer(u.quarantine, 1)
	case flowcontrol.StepWait:
	}
	return err
}

// requeueExcessMessages returns to the broker what the callers of a stalled buffer will not receive soon.
func (s *session) requeueExcessMessages() error {
	state := s.state
	state.mu.Lock()
	now := state.now()
	_, dueCount := state.buffer.countMessages(now)
	hasExcess := state.flow.HasExcess(dueCount, now)
	state.mu.Unlock()
	if !hasExcess {
		return nil
	}
	// The consumers stop first, or the broker would deliver the messages to them again.
	if err := s.subscriptions.cancelConsumers(); err != nil {
		return err
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	keepCount, until := state.flow.DisableConsumers(state.now())
	for i, m := range state.buffer.popUntil(until) {
		if i < keepCount {
			state.buffer.push(m)
			state.flow.RecordKept(m.deliverAt)
		} else {
			s.returner.returnToBroker(m)
		}
	}
	state.notifyWaiters()
	return nil
}

// closeSession is a clean close: it returns every message, and waits until the broker has the acks.
func (s *session) closeSession() error {
	if s.link.ConnectionCtx.Err() != nil {
		return nil
	}
	if err := errors.Join(s.returner.acks.Flush(), s.subscriptions.cancelConsumers()); err != nil {
		return err
	}
	var republishes sync.WaitGroup
	s.state.mu.Lock()
	s.returner.closing = &republishes
	for _, m := range s.state.collectUnacked() {
		s.returner.returnToBroker(m)
	}
	s.state.mu.Unlock()
	republishes.Wait()
	s.returner.awaitDeferredAcks()
	return s.returner.acks.Drain(s.subscriptions.main.queue)
}
