package renewal

import (
	"slices"

	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// AnnounceQueues adds the newly declared TTL queues among queues to state, and returns
// the publishes that announce them to other handles.
func AnnounceQueues(spec *topology.QueueSpec, state *control.State, queues []transport.Queue) (requests []publisher.Request) {
	for _, name := range listUnannounced(state, queues) {
		r := wire.ControlRecord{Queues: []string{name}}
		state.Apply(r)
		requests = append(requests, control.NewRequest(spec.Names, r))
	}
	return requests
}

// HasUnannouncedQueue reports whether the control stream lacks one of the TTL queues among queues.
// It returns false if the stream cannot be read.
func HasUnannouncedQueue(conn transport.Conn, log *control.Log, queues []transport.Queue) bool {
	hasUnannounced := func() bool { return len(listUnannounced(log.State, queues)) > 0 }
	return hasUnannounced() && log.RefreshWhile(conn, hasUnannounced) == nil && hasUnannounced()
}

func listUnannounced(state *control.State, queues []transport.Queue) (names []string) {
	for _, q := range queues {
		if q.IsQuorum() && !slices.Contains(state.TakeSnapshot().Queues, q.Name) {
			names = append(names, q.Name)
		}
	}
	return names
}
