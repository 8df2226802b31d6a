package admin

import (
	"context"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/diagnosis"
)

// checkBacklog reports the consumers and the overdue messages of the queue itself. It only warns, so that
// doctor can gate the start of the service that would consume them.
func (d *doctor) checkBacklog(ctx context.Context) []CheckResult {
	exists, err := d.hasReadyQueue(ctx)
	if err == nil && !exists {
		return diagnosis.SkipBacklog("queue %q does not exist in topology 2", d.Config.Queue)
	}
	var stats delayq.Stats
	if err == nil {
		// With declare=false, the handle cannot create a missing object.
		err = d.withQueue(ctx, d.formatURL("declare", "false"), topology.WithDialer(d.Dial), func(q delayq.Delayer) (err error) {
			stats, err = q.Stats(ctx)
			return err
		})
	}
	if err != nil {
		return diagnosis.SkipBacklog("cannot read the queue's statistics: %s", newFailedResult(err, "").Detail)
	}
	return diagnosis.EvaluateBacklog(stats, d.Clock.Now(), "vhost")
}

func (d *doctor) hasReadyQueue(ctx context.Context) (exists bool, err error) {
	err = d.withConnection(ctx, func(conn transport.Conn) error {
		found, err := (&Objects{Queues: []string{d.Names.Ready}}).inspectObjects(conn)
		exists = err == nil && len(found.missing) == 0
		return err
	})
	return exists, err
}
