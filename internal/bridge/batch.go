package bridge

import (
	"context"
	"errors"
	"fmt"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/lifecycle"
)

// batchOperations holds the operations that a batch of deliveries requests. It has at
// most one for each key, so they can be applied in any order and repeated.
type batchOperations struct {
	schedule, invalid []delayq.Message
	cancel            []string
	ack, reject       []uint64
}

// operation schedules message or, if isCancel is set, cancels message.Key.
type operation struct {
	message  delayq.Message
	isCancel bool
}

func (c *sourceConsumer) newBatchOperations(batch []sourceDelivery) *batchOperations {
	result := &batchOperations{}
	var valid []operation
	for i := range batch {
		delivery := &batch[i]
		reported := c.wasRejected(delivery) // before parseDelivery, which removes the x-death entries
		m, isCancel, err := c.parseDelivery(delivery)
		if errors.Is(err, errOversize) {
			// The broker dead-letters it to the next queue. It is reported once, after it has left the source queue.
			if result.reject = append(result.reject, delivery.DeliveryTag); delivery.queue != c.names.source && !reported {
				result.invalid = append(result.invalid, markInvalid(delayq.Message{}, fmt.Errorf(
					"a message with routing key %q is %w, and is kept in the broker's queue %q", delivery.RoutingKey, err, c.names.oversize)))
			}
			continue
		}
		result.ack = append(result.ack, delivery.DeliveryTag)
		if err != nil {
			result.invalid = append(result.invalid, markInvalid(m, err))
		} else {
			valid = append(valid, operation{m, isCancel})
		}
	}
	winners := lifecycle.SelectBatchWinners(len(valid), func(i int) string { return valid[i].message.Key })
	for i, op := range valid {
		switch {
		case winners.GetWinner(i, op.message.Key) != i:
		case op.isCancel:
			result.cancel = append(result.cancel, op.message.Key)
		default:
			result.schedule = append(result.schedule, op.message)
		}
	}
	return result
}

// applyOperations removes the confirmed operations from operations, so that a retry does not
// repeat them.
func (c *sourceConsumer) applyOperations(ctx context.Context, operations *batchOperations, chunkSize int) error {
	if err := submitChunks(ctx, &operations.cancel, len(operations.cancel), c.queue.Cancel); err != nil {
		return err
	}
	if err := submitChunks(ctx, &operations.schedule, chunkSize, c.queue.Schedule); err != nil {
		return err
	}
	setInvalidDueTime(operations.invalid, c.queue.Clock().Now())
	return submitChunks(ctx, &operations.invalid, len(operations.invalid), c.queue.Schedule)
}

// submitChunks passes items to call in chunks of at most chunkSize, and removes the confirmed
// items.
func submitChunks[T any](ctx context.Context, items *[]T, chunkSize int, call func(context.Context, ...T) error) error {
	for len(*items) > 0 {
		n := min(chunkSize, len(*items))
		chunk, rest := (*items)[:n], (*items)[n:]
		if err := call(ctx, chunk...); err != nil {
			if indexes, ok := findFailedIndexes(err); ok {
				*items = append(mapSlice(indexes, func(i int) T { return chunk[i] }), rest...)
			}
			return err
		}
		*items = rest
	}
	return nil
}

// findFailedIndexes returns the items that err reports as unconfirmed or refused.
// If ok is true, the other items of the call are confirmed.
func findFailedIndexes(err error) (indexes []int, ok bool) {
	if unconfirmed, ok := errors.AsType[*delayq.UnconfirmedError](err); ok {
		return unconfirmed.Indexes, true
	}
	if refused, ok := errors.AsType[*delayq.RefusedError](err); ok {
		return refused.Indexes, true
	}
	return nil, false
}
