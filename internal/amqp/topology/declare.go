package topology

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// MetadataFlushInterval is longer than the broker keeps a new queue's name in its write cache.
const MetadataFlushInterval = 1500 * time.Millisecond

// Declarer declares the objects of one queue.
type Declarer struct {
	queue       string
	provisioned bool
}

// NewDeclarer returns the Declarer for a resolved Config.
func NewDeclarer(cfg Config) Declarer { return Declarer{cfg.Queue, cfg.Provisioned} }

// Ensure declares t, or only checks it where the topology is provisioned.
func (d Declarer) Ensure(conn transport.Conn, t *transport.Topology) error {
	_, err := d.EnsureCreated(conn, t)
	return err
}

// EnsureCreated is Ensure that also reports whether it created a quorum queue or a stream.
func (d Declarer) EnsureCreated(conn transport.Conn, t *transport.Topology) (created bool, err error) {
	if created, err = d.declare(conn, t); err == nil && created && hasQuorumQueue(t) {
		err = d.FlushMetadata(conn)
	}
	return created, err
}

// EnsureUnflushed is Ensure for a caller that declares many topologies. If needsFlush is set,
// the caller must call FlushMetadata before it publishes to t.
func (d Declarer) EnsureUnflushed(conn transport.Conn, t *transport.Topology) (needsFlush bool, err error) {
	created, err := d.declare(conn, t)
	return created && hasQuorumQueue(t), err
}

func hasQuorumQueue(t *transport.Topology) bool {
	return slices.ContainsFunc(t.Queues, transport.Queue.IsQuorum)
}

func (d Declarer) declare(conn transport.Conn, t *transport.Topology) (created bool, err error) {
	if d.provisioned {
		if err := transport.WithChannel(conn, t.Check); err != nil || !t.AlwaysBind {
			return false, err
		}
		return false, transport.WithChannel(conn, (&transport.Topology{Bindings: t.Bindings}).Declare)
	}
	replicated := transport.Topology{Queues: slices.DeleteFunc(slices.Clone(t.Queues), func(q transport.Queue) bool {
		return !q.IsQuorum() && !q.IsStream()
	})}
	created = len(replicated.Queues) > 0 && transport.HasCode(transport.WithChannel(conn, replicated.Check), amqp.NotFound)
	return created, DeclareObjects(conn, t)
}

// DeclareObjects declares t, and accepts an existing key stream with an earlier segment size.
func DeclareObjects(conn transport.Conn, t *transport.Topology) error {
	err := transport.WithChannel(conn, t.Declare)
	index := slices.IndexFunc(t.Queues, func(q transport.Queue) bool { return q.Args[segmentSizeArg] == keySegmentBytes })
	if index < 0 || ClassifyError(err) != CauseInequivalentArgument {
		return err
	}
	existing := *t
	existing.Queues = slices.Clone(t.Queues)
	existing.Queues[index].Args = maps.Clone(t.Queues[index].Args)
	for _, size := range earlierKeySegmentBytes {
		existing.Queues[index].Args[segmentSizeArg] = size
		if transport.WithChannel(conn, existing.Declare) == nil {
			return nil
		}
	}
	return err
}

// FlushMetadata makes every quorum queue that has been declared survive a kill of the broker.
// A write cache holds a new queue's name for about a second, and if the broker is killed
// meanwhile the queue restarts empty, whatever it had confirmed.
func (d Declarer) FlushMetadata(conn transport.Conn) error {
	err := transport.WithChannel(conn, d.flushQueueMetadata)
	if transport.HasCode(err, amqp.PreconditionFailed, amqp.AccessRefused) { // such as a queue limit
		time.Sleep(MetadataFlushInterval)
		return nil
	}
	return err
}

// flushQueueMetadata creates and deletes a queue, which flushes that cache.
func (d Declarer) flushQueueMetadata(ch transport.Channel) error {
	name := newNames(d.queue, false).FormatName("flush-" + rand.Text())
	temporary := transport.Topology{Queues: []transport.Queue{{Name: name, Args: amqp.Table{
		"x-queue-type": "quorum", "x-expires": time.Minute.Milliseconds(), // in case this process exits first
	}}}}
	if err := temporary.Declare(ch); err != nil {
		return err
	}
	if _, err := ch.QueueDelete(name, false, false, false); err != nil {
		return fmt.Errorf("delete queue %q: %w", name, err)
	}
	return nil
}

// RepairStreams declares the overflow and control streams if err indicates that one is
// missing, and reports whether both exist now.
func (s *QueueSpec) RepairStreams(conn transport.Conn, err error) bool {
	return transport.HasCode(err, amqp.NotFound) && s.Ensure(conn, &s.Streams) == nil
}
