package admin

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/management"
)

// DestroyOptions selects what Destroy deletes.
type DestroyOptions struct {
	// Force skips the proof that no message remains.
	Force bool
	// LegacyOnly limits Destroy to topology 1. It keeps that topology's key stream, which still
	// decides the state of messages that have moved to topology 2 with a key of format 1.
	LegacyOnly bool
	// Clock times the polling of the management API.
	Clock clock.Clock
}

// Destroy deletes the queue's objects, those of both backends, both topologies and
// any bridge, and returns them. Unless forced, it returns an *InUseError and deletes
// nothing if it cannot prove that they hold no message.
func (q *Queue) Destroy(ctx context.Context, options DestroyOptions) (removed Objects, err error) {
	var listed map[string]management.Queue
	if q.management != nil {
		if listed, err = q.management.ListQueues(ctx); err != nil {
			return removed, err
		}
	}
	inventory, err := q.buildInventory(listed, options.LegacyOnly)
	if err != nil {
		return removed, err
	}
	var all Objects
	all.add(inventory.Topology)
	err = q.withConnection(ctx, func(conn transport.Conn) error {
		found, err := all.inspectObjects(conn)
		if err != nil {
			return err
		}
		if !options.Force {
			proof := &emptinessProof{Queue: q, inventory: inventory, found: found, conn: conn, clock: options.Clock}
			if err := proof.verifyEmpty(ctx); err != nil {
				return err
			}
		}
		removed = found.Objects
		return transport.WithChannel(conn, removed.remove)
	})
	return removed, err
}

// inventory is every object that a queue can own. A name can repeat.
type inventory struct {
	transport.Topology
	// ready and dead name the queues of those kinds; any other holds waiting messages.
	ready, dead []string
}

// buildInventory also includes the fixed-delay queues in listed that the URL omits, which AMQP cannot
// enumerate.
func (q *Queue) buildInventory(listed map[string]management.Queue, legacyOnly bool) (*inventory, error) {
	inv := &inventory{}
	if !legacyOnly {
		inv.Add(q.bridge)
	}
	for _, suffix := range []string{"", "+plugin"} {
		backend, err := q.withScheme(suffix)
		if err != nil {
			return nil, err
		}
		inv.addSpec(backend.Legacy)
		if !legacyOnly {
			inv.addSpec(backend.QueueSpec)
		}
	}
	if legacyOnly {
		inv.Queues = slices.DeleteFunc(inv.Queues, func(queue transport.Queue) bool { return queue.Name == q.Names.LegacyKeys })
	}
	fixedPattern := regexp.MustCompile(q.buildPattern(`(fixed-\d+ms)[^.]*`))
	for name := range listed {
		if match := fixedPattern.FindStringSubmatch(name); match != nil && (!legacyOnly || name == q.Legacy.Names.FormatName(match[1])) {
			inv.Queues = append(inv.Queues, transport.Queue{Name: name, Args: q.Names.NewTTLQueue(match[1], 0, "").Args})
		}
	}
	return inv, nil
}

func (inv *inventory) addSpec(spec *topology.QueueSpec) {
	inv.Add(getSpecTopology(spec))
	for _, name := range spec.TransientQueues {
		inv.Queues = append(inv.Queues, transport.Queue{Name: name, Transient: true})
	}
	inv.ready, inv.dead = append(inv.ready, spec.Names.Ready, spec.Names.Quarantine), append(inv.dead, spec.Names.Dead)
}

// withScheme returns the same queue on the backend whose scheme has suffix.
func (q *Queue) withScheme(suffix string) (*Queue, error) {
	u := *q.url
	u.Scheme = strings.TrimSuffix(u.Scheme, "+plugin") + suffix
	return New(u.String())
}

const delayedKind = "x-delayed-message"

// getDelayedExchange returns the name of the plugin's exchange, or "" if the backend has none.
func (q *Queue) getDelayedExchange() string {
	for _, e := range q.Core.Exchanges {
		if e.Kind == delayedKind {
			return e.Name
		}
	}
	return ""
}
