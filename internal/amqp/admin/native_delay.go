package admin

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// checkNativeDelay reports where a message that is scheduled now would wait. No result is a failure,
// because TTL queues work on every broker.
func (d *doctor) checkNativeDelay(ctx context.Context) CheckResult {
	if d.NativeDelay == nil {
		return CheckResult{Status: Skipped, Detail: "this URL does not use it"}
	}
	var isAvailable bool
	err := d.withConnection(ctx, func(conn transport.Conn) error {
		err := transport.WithChannel(conn, (&transport.Topology{Exchanges: d.Core.Exchanges}).Check)
		if err == nil {
			isAvailable, err = d.NativeDelay.Probe(conn, d.Clock)
		}
		return err
	})
	switch {
	case transport.HasCode(err, amqp.NotFound):
		return CheckResult{Status: Skipped, Detail: "the probe needs the queue to exist"}
	case err != nil:
		return CheckResult{Status: Skipped, Detail: "the probe failed, so messages wait in TTL queues: " + newFailedResult(err, "").Detail}
	case isAvailable:
		return newPassedResult("in use: messages wait in the ready queue, where 'delayq stats' counts those without a key only with a management URL")
	}
	return newPassedResult("not in use, so messages wait in TTL queues; it needs RabbitMQ 4.4, with a clock that is not behind this machine's")
}
