// Package renewal keeps an expires policy from deleting a queue's broker queues. That
// policy deletes a quorum queue, with its messages, when it has had no consumer and
// no basic.get for a given time. So one open handle renews each every 20 to 30 s.
package renewal

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// Task is the renewal's task in the control stream.
	Task = "renew"
	// FirstDelay spares a handle that is open only briefly the connection for a renewal.
	FirstDelay    = 2 * time.Second
	renewalJitter = 8 * time.Second
	// These two keep an alarm, which blocks publishing, from stopping the renewal.
	claimTimeout = 2 * time.Second
	copyTimeout  = 10 * time.Second
)

// Renewer renews the broker queues of one handle, unless another handle has just done so.
type Renewer struct {
	spec      *topology.QueueSpec
	control   *control.Log
	publisher *publisher.Publisher
	log       *slog.Logger
	created   time.Time
	// controlProbe belongs to the goroutine of Run.
	controlProbe wait.ProbeBackoff
}

// New returns a Renewer whose first renewal is after FirstDelay.
func New(spec *topology.QueueSpec, controlLog *control.Log, pub *publisher.Publisher, log *slog.Logger) *Renewer {
	return &Renewer{spec: spec, control: controlLog, publisher: pub, log: log, created: time.Now()}
}

// Run works on one connection.
func (r *Renewer) Run(s *reconnect.Session) {
	for delay := FirstDelay - time.Since(r.created); ; {
		if wait.Sleep(s.Ctx, delay); s.Ctx.Err() != nil {
			return
		}
		delay = control.ClaimTimeout
		if r.claimRenewal(s) {
			for _, name := range r.listQueues() {
				if err := r.renewQueue(s, name); err != nil && s.Ctx.Err() == nil {
					r.log.Debug("delayq: cannot renew a broker queue", "name", name, "error", err)
				}
			}
		}
		if remainder := r.control.GetClaimRemainder(Task); remainder > 0 {
			delay = remainder
		}
		delay += rand.N(renewalJitter)
	}
}

// claimRenewal reports false only if another handle is known to have renewed the queues.
func (r *Renewer) claimRenewal(s *reconnect.Session) bool {
	if !r.controlProbe.IsDue() {
		return true
	}
	if err := r.control.Refresh(s.Conn); err != nil {
		if !r.spec.RepairStreams(s.Conn, err) {
			r.controlProbe.Postpone()
		}
		return true
	}
	ctx, cancel := context.WithTimeout(s.Ctx, claimTimeout)
	defer cancel()
	_, won, err := r.control.ClaimTask(ctx, s.Conn, Task)
	return won || err != nil
}

// listQueues returns the queues that exist, as far as is known. The broker logs an
// error for each missing one, so it leaves out those that no handle has announced.
func (r *Renewer) listQueues() []string {
	names := r.control.TakeSnapshot().Queues
	queues := r.spec.Core.Queues
	if r.spec.Config.Provisioned {
		queues = slices.Concat(queues, r.spec.Lazy.Queues)
	}
	for _, q := range queues {
		if q.IsQuorum() {
			names = append(names, q.Name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// renewQueue takes the first message of a queue that has no consumer, and returns it.
func (r *Renewer) renewQueue(s *reconnect.Session, name string) error {
	return transport.WithChannel(s.Conn, func(ch transport.Channel) error {
		state, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		if err != nil || state.Consumers > 0 {
			return err
		}
		d, ok, err := ch.Get(name, false)
		if !ok {
			return err
		}
		// A requeue looks like a crash to the next consumer. A copy does not, but it
		// erases the ready queue's crash count, and keeps its position only in a
		// backlog that the next consumer sorts.
		names, crashCount := r.spec.Names, transport.GetRedeliveryCount(&d)
		needsCopy := name == names.Quarantine || (name == names.Ready && crashCount == 0 && state.Messages < flowcontrol.LargeSortLimit)
		if needsCopy && r.publisher.Connection.Err() == nil {
			ctx, cancel := context.WithTimeout(s.ConnectionCtx, copyTimeout)
			defer cancel()
			if r.publisher.Send(ctx, publisher.NewCopyRequest(&d, names.NewRoute(name), crashCount)) == nil {
				return ch.Ack(d.DeliveryTag, false)
			}
		}
		return ch.Nack(d.DeliveryTag, false, true)
	})
}
