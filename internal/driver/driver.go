// Package driver is the interface between [delayq.Delayer] and a backend. The
// adapter in this package makes every check that is the same for all backends.
package driver

import (
	"context"
	"time"

	"github.com/delayq/delayq"
)

// Driver is a backend's storage and waiting. Its methods are safe for concurrent
// use. They are called with valid arguments and a context that had not ended, and
// return [delayq.ErrClosed] if Close overtakes them.
type Driver interface {
	// ScheduleBatch stores msgs. Their delays count from now.
	ScheduleBatch(ctx context.Context, now time.Time, msgs []delayq.Message) error
	CancelKeys(ctx context.Context, keys []string) error
	// AcquireLease leases the next due message. The driver allocates the Delivery,
	// whose Settler applies the decisions of package lifecycle.
	AcquireLease(ctx context.Context, request LeaseRequest) (*delayq.Delivery, error)
	// GetMessage and RescheduleMessage return [delayq.ErrNotFound] if the key is not
	// live. due is in Unix nanoseconds.
	GetMessage(ctx context.Context, key string) (delayq.MessageInfo, error)
	RescheduleMessage(ctx context.Context, key string, due int64) error
	// ListMessages returns the next page. It must not block deliveries for long.
	ListMessages(ctx context.Context, query *ListQuery) (Page, error)
	GetStats(ctx context.Context) (delayq.Stats, error)
	CheckHealth(ctx context.Context) error
	// Close requeues the handle's leases and frees its resources. It is called once.
	Close() error
}

// LeaseRequest selects what AcquireLease does.
type LeaseRequest struct {
	// DeadLettered selects the dead-letter queue.
	DeadLettered bool
	// Wait blocks until a message is due. Without it the result is [delayq.ErrEmpty].
	Wait bool
}
