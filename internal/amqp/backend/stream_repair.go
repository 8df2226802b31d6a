package backend

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

const streamProbeTimeout = 10 * time.Second

// streamRepair recreates the streams that the broker has lost.
type streamRepair struct {
	spec *topology.QueueSpec
	dial transport.Dialer
	log  *slog.Logger
	// mu keeps two connections of the handle from deleting the same stream.
	mu sync.Mutex
}

// recoverStreams recreates each stream that has a queue record but that the
// broker's stream coordinator has lost. Such a stream never works again.
func (r *streamRepair) recoverStreams(s *reconnect.Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all transport.Topology
	all.Add(r.spec.KeyStream.Topology)
	all.Add(r.spec.LegacyKeyStream.Topology)
	all.Add(r.spec.Streams)
	for _, stream := range all.Queues {
		t := transport.Topology{Queues: []transport.Queue{stream}}
		t.Bindings = slices.DeleteFunc(slices.Clone(all.Bindings), func(b transport.Binding) bool { return b.To != stream.Name })
		if err := r.recoverStream(s, &t); err != nil && !transport.HasCode(err, amqp.NotFound) && s.Ctx.Err() == nil {
			r.log.Warn("delayq: cannot check or recreate a stream", "name", stream.Name, "error", r.spec.AddRemediation(err))
		}
	}
}

func (r *streamRepair) recoverStream(s *reconnect.Session, t *transport.Topology) error {
	name := t.Queues[0].Name
	if err := transport.WithChannel(s.Conn, t.Check); err != nil {
		return err
	}
	if err := r.spec.Ensure(s.Conn, t); err != nil { // the probe needs the binding
		return err
	}
	return transport.WithChannel(s.Conn, func(ch transport.Channel) error {
		// The delete follows the probe at once, so that it cannot hit a stream that
		// another handle has recreated meanwhile.
		if err := r.probeStream(s.Ctx, t.Bindings[0]); topology.ClassifyError(err) != topology.CauseLostStream {
			return err
		}
		if _, err := ch.QueueDelete(name, false, false, false); err != nil {
			return fmt.Errorf("delete the lost stream: %w", err)
		}
		r.log.Warn("delayq: the broker has lost a stream, recreating it", "name", name)
		wait.Sleep(s.Ctx, time.Second) // lets other handles finish their deletes
		return transport.WithChannel(s.Conn, t.Declare)
	})
}

// probeStream appends an empty batch of key records, which every reader skips. It
// uses a connection of its own, because the broker closes it if the stream is lost.
func (r *streamRepair) probeStream(ctx context.Context, to transport.Binding) error {
	ctx, cancel := context.WithTimeout(ctx, streamProbeTimeout)
	defer cancel()
	var conn transport.Conn
	err := errors.ErrUnsupported
	for i := 0; err != nil && i < len(r.spec.Targets); i++ {
		conn, err = r.dial(ctx, r.spec.Targets[i])
	}
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, conn.Abort)()
	defer conn.Abort()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	if err := ch.Publish(to.From, to.Key, false, false, amqp.Publishing{Body: wire.EncodeRecords(0, nil)}); err != nil {
		return err
	}
	if err := ch.Qos(1, 0, false); err == nil { // a round trip behind the publish
		return conn.Close()
	}
	if err := <-closed; err != nil {
		return err
	}
	return amqp.ErrClosed
}
