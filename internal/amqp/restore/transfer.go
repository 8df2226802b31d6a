package restore

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// BatchSize is how many messages to fetch at once. It starts small, because the
// size of the bodies is unknown, and keeps a batch within a quarter of max_bytes.
type BatchSize struct {
	// Limit is the size of the next batch.
	Limit    int
	maxCount int
	maxBytes int64
}

// NewBatchSize returns the size of a first batch.
func NewBatchSize(spec *topology.QueueSpec) BatchSize {
	maxCount := min(256, spec.GetMaxPrefetch())
	return BatchSize{Limit: min(4, maxCount), maxCount: maxCount, maxBytes: spec.Config.MaxBytes / 4}
}

// Adapt sets Limit from the last batch.
func (b *BatchSize) Adapt(batch []amqp.Delivery) {
	largest := 1
	for i := range batch {
		largest = max(largest, len(batch[i].Body))
	}
	b.Limit = max(min(2*max(len(batch), 2), int(b.maxBytes/int64(largest)), b.maxCount), 1)
}

// transferBatch moves up to size.Limit messages from queue to the route, and returns how many moved.
func transferBatch(ctx context.Context, conn transport.Conn, pub *publisher.Publisher, queue string, to *topology.Route, size *BatchSize) (moved int, err error) {
	err = transport.WithChannel(conn, func(ch transport.Channel) error {
		batch, err := transport.FetchBatch(ch, queue, size.Limit)
		if err != nil || len(batch) == 0 {
			return err
		}
		size.Adapt(batch)
		items := make([]publisher.Request, len(batch))
		for i := range batch {
			items[i] = publisher.NewCopyRequest(&batch[i], to, 0)
		}
		sendErr, acks := pub.Send(ctx, items...), transport.NewAcker(ch)
		for i := range batch {
			if acks.Add(batch[i].DeliveryTag, !items[i].IsConfirmed()); items[i].IsConfirmed() {
				moved++
			}
		}
		return errors.Join(sendErr, acks.Drain(queue))
	})
	return moved, err
}
