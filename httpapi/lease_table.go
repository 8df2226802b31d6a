package httpapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/benbjohnson/clock"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

const (
	// maxLeasedBytes limits the bodies and headers of open leases, which stay in memory for a retry.
	maxLeasedBytes = 1 << 30

	releaseTimeout     = 5 * time.Second
	releaseConcurrency = 64
)

// leaseTable maps the tokens that clients hold to their deliveries. It is safe for concurrent use.
type leaseTable struct {
	maxCount int

	mu     sync.Mutex
	leases map[string]*openLease
	// reservedCount is the slots of the requests that are receiving a message.
	reservedCount int
	leasedBytes   int
	isClosed      bool
}

type openLease struct {
	queue    *servedQueue
	delivery *delayq.Delivery
	size     int
	// expiry removes the lease from the table. The backend redelivers the message by itself.
	expiry *clock.Timer
}

func newLeaseTable(maxCount int) *leaseTable {
	return &leaseTable{maxCount: maxCount, leases: map[string]*openLease{}}
}

// acquireLease calls receive with a slot reserved, so that no message is received while the table is full.
func (t *leaseTable) acquireLease(q *servedQueue, receive func() (*delayq.Delivery, error)) (token string, d *delayq.Delivery, err error) {
	if err := t.reserveSlot(); err != nil {
		return "", nil, err
	}
	d, err = receive()

	t.mu.Lock()
	t.reservedCount--
	isClosed := t.isClosed
	if err == nil && !isClosed {
		token = t.addLease(q, d)
	}
	t.mu.Unlock()
	if err == nil && isClosed {
		return "", nil, errors.Join(errShuttingDown, releaseDeliveries([]*delayq.Delivery{d}))
	}
	return token, d, err
}

func (t *leaseTable) reserveSlot() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.isClosed:
		return errShuttingDown
	case len(t.leases)+t.reservedCount >= t.maxCount:
		return newProblem(codeTooManyLeases, "the server has its limit of %d open leases and waiting requests: settle some first", t.maxCount)
	case t.leasedBytes >= maxLeasedBytes:
		return newProblem(codeTooManyLeases, "the open leases have the limit of %d bytes of messages: settle some first", maxLeasedBytes)
	}
	t.reservedCount++
	return nil
}

// addLease needs the mutex.
func (t *leaseTable) addLease(q *servedQueue, d *delayq.Delivery) string {
	token := rand.Text()
	l := &openLease{queue: q, delivery: d, size: getSize(&d.Job, delayq.MaxBodyBytes)}
	l.expiry = q.Delayer.Clock().AfterFunc(cmp.Or(d.AckTimeout(), delayq.DefaultAckTimeout), func() { t.removeLease(token) })
	t.leases[token] = l
	t.leasedBytes += l.size
	return token
}

// findDelivery returns nil unless the token is of an open lease on q.
func (t *leaseTable) findDelivery(q *servedQueue, token string) *delayq.Delivery {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.leases[token]; l != nil && l.queue == q {
		return l.delivery
	}
	return nil
}

// postponeExpiry follows an extension of the lease. It reports whether the lease is still open.
func (t *leaseTable) postponeExpiry(token string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.leases[token]
	return l != nil && l.expiry.Reset(l.delivery.AckTimeout())
}

// removeLease returns the lease's delivery, or nil if the lease is not open.
func (t *leaseTable) removeLease(token string) *delayq.Delivery {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.leases[token]
	if l == nil {
		return nil
	}
	l.expiry.Stop()
	delete(t.leases, token)
	t.leasedBytes -= l.size
	return l.delivery
}

// close refuses new leases, and removes and returns the open ones.
func (t *leaseTable) close() (deliveries []*delayq.Delivery) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.leases {
		l.expiry.Stop()
		deliveries = append(deliveries, l.delivery)
	}
	t.isClosed, t.leases, t.leasedBytes = true, nil, 0
	return deliveries
}

// hasLeaseEnded reports whether err means that the delivery can no longer be settled.
func hasLeaseEnded(err error) bool {
	return errors.Is(err, delayq.ErrStale) || errors.Is(err, delayq.ErrClosed)
}

func releaseDeliveries(deliveries []*delayq.Delivery) error {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(releaseConcurrency)
	for _, d := range deliveries {
		group.Go(func() error {
			if err := d.Release(ctx); err != nil && !hasLeaseEnded(err) && !errors.Is(err, delayq.ErrSettled) {
				return fmt.Errorf("delayq: release message %v: %w", d.ID, err)
			}
			return nil
		})
	}
	return group.Wait()
}
