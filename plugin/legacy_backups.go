package plugin

import (
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// Topology 1 has no copies in a key stream. Instead, two backup queues keep a copy for
// backupTTL: the publish backup (stored kind "guard") after a publish, and the release backup
// ("net") after a release. An expired copy is routed to a discard queue ("sink"), which is
// transient and has x-max-length=0. A broker restart deletes it, so copies that expire before
// it is redeclared go to the ready queue through the alternate exchange.
const (
	backupTTL = 5 * time.Second
	// recoveryWindow is the period after a broker start in which expired release backups must be delivered.
	recoveryWindow = 2 * backupTTL
	// discardCheckInterval limits the duplicates after the node that hosts the release discard queue stops.
	discardCheckInterval = 30 * time.Second
	releaseRoutingKey    = "net"
)

// backupQueues describes those queues, and maintains the discard queue for as long as they exist.
type backupQueues struct {
	names  topology.Names
	layout topology.Layout
	// publishExchange leads to the publish backup. It is the alternate exchange of the
	// plugin's exchange, which routes a delayed message to no queue when it is published.
	publishExchange string
	// expiredExchange routes copies to a discard queue or, if there is none, to the ready queue.
	expiredExchange string

	releaseBackup, releaseDiscard transport.Topology
	// uptimeQueues are two transient queues. A marker message stays in "warming" for
	// recoveryWindow and then moves to "warm". The broker thus records that the window
	// has elapsed, and a short-lived client need not wait for it.
	uptimeQueues transport.Topology
}

func newBackupQueues(names topology.Names) *backupQueues {
	b := &backupQueues{names: names, publishExchange: names.FormatName("guard"), expiredExchange: names.FormatName("expired")}
	b.layout.Core = transport.Topology{
		Exchanges: []transport.Exchange{
			{Name: b.expiredExchange, Kind: "direct", Args: topology.NewAlternateArgs(names.Ready)},
			names.NewExchange("guard", "fanout"),
		},
		Queues:   []transport.Queue{names.NewTTLQueue("guard", backupTTL, b.expiredExchange)},
		Bindings: []transport.Binding{{From: b.publishExchange, To: b.publishExchange}},
	}
	// The release backup is a classic queue, which is available at startup before a quorum queue has a
	// leader.
	b.releaseBackup = transport.Topology{
		Queues:   []transport.Queue{{Name: names.FormatName("net"), Args: b.newTTLArgs(backupTTL, releaseRoutingKey)}},
		Bindings: []transport.Binding{{From: names.FormatName("delayed"), To: names.FormatName("net")}},
	}
	b.layout.Lazy = b.releaseBackup
	b.releaseDiscard = b.newTransientQueue("sink", releaseRoutingKey, amqp.Table{"x-max-length": int64(0)})
	b.uptimeQueues = b.newTransientQueue("warming", "warming", b.newTTLArgs(recoveryWindow, "warm"))
	b.uptimeQueues.Add(b.newTransientQueue("warm", "warm", amqp.Table{"x-max-length": int64(1)}))
	b.layout.TransientQueues = []string{names.FormatName("warming"), names.FormatName("warm"), names.FormatName("sink")}
	return b
}

func (b *backupQueues) newTTLArgs(ttl time.Duration, key string) amqp.Table {
	return amqp.Table{
		"x-queue-type":              "classic",
		"x-message-ttl":             ttl.Milliseconds(),
		"x-dead-letter-exchange":    b.expiredExchange,
		"x-dead-letter-routing-key": key,
	}
}

func (b *backupQueues) newTransientQueue(kind, key string, args amqp.Table) transport.Topology {
	args["x-queue-type"] = "classic"
	return transport.Topology{
		Queues:   []transport.Queue{{Name: b.names.FormatName(kind), Transient: true, Args: args}},
		Bindings: []transport.Binding{{From: b.expiredExchange, Key: key, To: b.names.FormatName(kind)}},
	}
}

// maintainDiscardQueue calls ensureDiscardQueue now, and periodically for the lifetime of the
// connection, if the release backup exists.
func (b *backupQueues) maintainDiscardQueue(s *reconnect.Session, clk clock.Clock) error {
	if transport.WithChannel(s.Conn, b.releaseBackup.Check) != nil {
		return nil
	}
	if err := b.ensureDiscardQueue(s.Conn); err != nil {
		return err
	}
	recoveryTimer := clk.Timer(recoveryWindow + time.Second)
	s.Go(func() error {
		defer recoveryTimer.Stop()
		for {
			select {
			case <-s.Ctx.Done():
				return nil
			case <-recoveryTimer.C:
			case <-time.After(discardCheckInterval):
			}
			if err := b.ensureDiscardQueue(s.Conn); err != nil {
				return err
			}
		}
	})
	return nil
}

// ensureDiscardQueue declares the release discard queue if recoveryWindow has elapsed. Otherwise
// it publishes the marker message, unless one exists.
func (b *backupQueues) ensureDiscardQueue(conn transport.Conn) error {
	return runIgnoringNotFound(transport.WithChannel(conn, b.releaseBackup.Check), func() error {
		return transport.WithChannel(conn, func(ch transport.Channel) error {
			if err := b.uptimeQueues.Declare(ch); err != nil {
				return err
			}
			if elapsedCount, err := transport.CountMessages(ch, b.names.FormatName("warm")); err != nil || elapsedCount > 0 {
				return runIgnoringNotFound(err, func() error { return b.releaseDiscard.Declare(ch) })
			}
			if pendingCount, err := transport.CountMessages(ch, b.names.FormatName("warming")); err != nil || pendingCount > 0 {
				return err
			}
			return ch.Publish(b.expiredExchange, "warming", false, false, amqp.Publishing{})
		})
	})
}

// runIgnoringNotFound runs next if err is nil, and ignores a 404 from either. A classic queue
// whose node is down returns 404, which must not prevent clients from using the other nodes.
func runIgnoringNotFound(err error, next func() error) error {
	if err == nil {
		err = next()
	}
	if transport.HasCode(err, amqp.NotFound) {
		return nil
	}
	return err
}
