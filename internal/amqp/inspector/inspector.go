// Package inspector asks the broker for queue depths and probes its health, on a
// connection that never publishes, so that no alarm blocks it.
package inspector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/flowcontrol"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	healthTimeout = 2 * time.Second
	// countChannelCount is the number of channels on which queues are counted at once.
	// There are about 100 TTL queues, and each takes a round trip or two.
	countChannelCount = 4
)

// OverflowCounter counts the messages that wait in the overflow stream.
type OverflowCounter interface {
	Count(conn transport.Conn) (liveCount, deadCount int, err error)
}

// Inspector is safe for concurrent use.
type Inspector struct {
	spec       *topology.QueueSpec
	connection *reconnect.Connection
	missing    *MissingCache
	control    *control.Log
	overflow   OverflowCounter
	// One query of each kind runs at a time, so that abandoned ones cannot
	// accumulate and a long count cannot fail a probe.
	countSlot, probeSlot chan struct{}
}

// New returns an Inspector that starts connection on first use.
func New(spec *topology.QueueSpec, connection *reconnect.Connection, missing *MissingCache, controlLog *control.Log, overflow OverflowCounter) *Inspector {
	return &Inspector{
		spec: spec, connection: connection, missing: missing, control: controlLog, overflow: overflow,
		countSlot: make(chan struct{}, 1), probeSlot: make(chan struct{}, 1),
	}
}

// CountStored counts the messages that no consumer has, and reports whether the key
// stream exists. It can miss one that is under 30 s old. It waits through an outage.
func (in *Inspector) CountStored(ctx context.Context) (_ delayq.Stats, hasKeys bool, _ error) {
	for {
		var stats delayq.Stats // read only after the query has returned
		err := in.runQuery(ctx, in.countSlot, true, func(conn transport.Conn) (err error) {
			stats, err = in.countAll(conn)
			return err
		})
		switch {
		case err == nil:
			return stats, !in.missing.contains(in.spec.Names.Keys), nil
		case in.spec.IsPermanentError(err), errors.Is(err, delayq.ErrClosed):
			return delayq.Stats{}, false, in.spec.AddRemediation(err)
		case ctx.Err() != nil:
			return delayq.Stats{}, false, ctx.Err()
		}
	}
}

// FindNativeDelays reports whether natively delayed messages, which CountStored omits, can exist at now.
// Call it after CountStored.
func (in *Inspector) FindNativeDelays(now time.Time) (hasKeyed, hasUnkeyed bool) {
	return in.control.IsBeforeHorizon(true, now), in.control.IsBeforeHorizon(false, now)
}

// Probe checks that the ready queue exists and that the broker answers within healthTimeout.
func (in *Inspector) Probe(ctx context.Context) error {
	probeCtx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	err := in.runQuery(probeCtx, in.probeSlot, false, func(conn transport.Conn) error {
		return transport.WithChannel(conn, func(ch transport.Channel) error {
			_, err := transport.CountMessages(ch, in.spec.Names.Ready)
			return err
		})
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return fmt.Errorf("the broker did not answer within %v", healthTimeout)
	}
	return in.spec.AddRemediation(err)
}

// runQuery runs query on the connection, and returns when ctx ends even if query does not.
func (in *Inspector) runQuery(ctx context.Context, slot chan struct{}, waitForReconnect bool, query func(transport.Conn) error) error {
	s, err := in.connection.GetSession(ctx, waitForReconnect)
	if err != nil {
		return err
	}
	select {
	case slot <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	return s.Run(ctx, func() error {
		err := query(s.Conn)
		if err != nil && !in.spec.IsPermanentError(err) {
			s.Fail(err)
		}
		return err
	}, func() { <-slot })
}

// countAll counts the messages of both topologies and of the overflow stream.
func (in *Inspector) countAll(conn transport.Conn) (stats delayq.Stats, err error) {
	specs, legacy := []*topology.QueueSpec{in.spec}, in.spec.Legacy
	if _, err := in.countQueues(conn, legacy.Names.Ready, in.spec.Names.Keys); err != nil {
		return stats, err
	} else if !in.missing.contains(legacy.Names.Ready) {
		specs = append(specs, legacy)
	}
	for _, s := range specs {
		// The order is that in which messages move, so that none is missed.
		sums := [...]*int{&stats.Waiting, &stats.Ready, &stats.Dead}
		for i, names := range [...][]string{s.DelayQueues, {s.Names.Ready, s.Names.Quarantine}, {s.Names.Dead}} {
			count, err := in.countQueues(conn, names...)
			if err != nil {
				return stats, err
			}
			*sums[i] += count
		}
	}
	if err := in.inspectReadyQueue(conn, &stats); err != nil && !transport.HasCode(err, amqp.NotFound, amqp.AccessRefused) {
		return stats, err
	}
	var readers errgroup.Group
	readers.Go(func() error {
		return in.readStream(in.spec.Names.Control, func() error { return in.control.Refresh(conn) })
	}) // for FindNativeDelays
	readers.Go(func() error {
		return in.readStream(in.spec.Names.Overflow, func() error {
			liveCount, deadCount, err := in.overflow.Count(conn)
			stats.Ready, stats.Dead = stats.Ready+liveCount, stats.Dead+deadCount
			return err
		})
	})
	err = readers.Wait()
	return stats, err
}

// readStream calls read unless the stream is known to be missing. An unavailable stream is no error.
func (in *Inspector) readStream(name string, read func() error) error {
	version := in.missing.getVersion()
	if in.missing.contains(name) {
		return nil
	}
	err := read()
	if topology.IsStreamUnavailable(err) {
		in.missing.add(name, version)
		return nil
	}
	return err
}

// inspectReadyQueue sets stats.Consumers, and stats.OldestOverdue to the due time of
// the first message if that has no key. AMQP must take a message to show it, so this
// is done only where no consumer is about to deliver it in order.
func (in *Inspector) inspectReadyQueue(conn transport.Conn, stats *delayq.Stats) error {
	return transport.WithChannel(conn, func(ch transport.Channel) error {
		state, err := ch.QueueDeclarePassive(in.spec.Names.Ready, true, false, false, false, nil)
		stats.Consumers = state.Consumers
		if err != nil || state.Messages == 0 || (state.Consumers > 0 && state.Messages < flowcontrol.LargeSortLimit) {
			return err
		}
		d, ok, err := ch.Get(in.spec.Names.Ready, false)
		if !ok {
			return err
		}
		if e, err := wire.Decode(d.Body); err == nil && (!e.IsRecorded() || e.HasLegacyKey()) {
			stats.OldestOverdue = time.Unix(0, e.Due)
		}
		return transport.RequeueInOrder(ch, in.spec.Names.Ready, state.Consumers == 0, transport.RequeuePoint{LastTag: d.DeliveryTag, QueuedCount: state.Messages})
	})
}

func (in *Inspector) countQueues(conn transport.Conn, names ...string) (int, error) {
	var sum atomic.Int64
	var counters errgroup.Group
	for chunk := range slices.Chunk(names, len(names)/countChannelCount+1) {
		counters.Go(func() error {
			count, err := in.countSequentially(conn, chunk)
			sum.Add(int64(count))
			return err
		})
	}
	err := counters.Wait()
	return int(sum.Load()), err
}

// countSequentially counts a missing queue as empty.
func (in *Inspector) countSequentially(conn transport.Conn, names []string) (sum int, err error) {
	var ch transport.Channel
	for _, name := range names {
		version := in.missing.getVersion()
		if in.missing.contains(name) {
			continue
		}
		if ch == nil {
			if ch, err = conn.Channel(); err != nil {
				return 0, err
			}
		}
		count, err := transport.CountMessages(ch, name)
		if transport.HasCode(err, amqp.NotFound) {
			ch = nil
			in.missing.add(name, version)
		} else if err != nil {
			return 0, err
		}
		sum += count
	}
	if ch != nil {
		return sum, ch.Close()
	}
	return sum, nil
}
