package browser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/restore"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// scanTask is the claim that keeps two scans from hiding dead letters from each other.
	scanTask = "list-dead"
	// claimTimeout keeps an alarm, which blocks the claim, from blocking the scan.
	claimTimeout = 2 * time.Second
	pollInterval = 20 * time.Millisecond
	// listedOverhead is roughly the memory of a listed message beyond its bytes.
	listedOverhead = 256
	// minPageBytes keeps a very small max_bytes from causing a scan for each message.
	minPageBytes = 128 << 10
)

// Dead lists dead letters. AMQP can read a queue only by taking its messages, and
// requeueing changes their order. So each page is one scan that takes them all,
// keeps the oldest that fit in memory, and requeues them before the caller sees any.
type Dead struct {
	Spec       *topology.QueueSpec
	Connection *reconnect.Connection
	Control    *control.Log
	Consumer   Consumer
}

// Consumer is the handle's consumer of the dead-letter queue.
type Consumer interface {
	// FlushSettlements sends the acks and requeues that are pending.
	FlushSettlements()
	// ListBuffered returns the dead letters that are prefetched.
	ListBuffered() []wire.Message
}

// ListMessages returns the next page of a listing of dead letters. It waits through an outage.
func (b *Dead) ListMessages(ctx context.Context, query *driver.ListQuery) (driver.Page, error) {
	for {
		s, err := b.Connection.GetSession(ctx, true)
		if err != nil {
			return driver.Page{}, err
		}
		page := &pageBuilder{query: *query, maxBytes: max(b.Spec.Config.MaxBytes/2, minPageBytes)}
		err = s.Run(ctx, func() error { return b.scanExclusively(ctx, s, page) }, func() {})
		switch {
		case err == nil:
			return page.finish(), nil
		case ctx.Err() != nil, b.Spec.IsPermanentError(err), errors.Is(err, errTooManyUnacked):
			return driver.Page{}, b.Spec.AddRemediation(err)
		}
		s.Fail(err)
	}
}

// RetryDuringScans repeats tryReceive while its ErrEmpty may be caused by a scan in any process,
// which holds every dead letter. Otherwise a redrive or a purge would end early.
func (b *Dead) RetryDuringScans(ctx context.Context, tryReceive func() (*delayq.Delivery, error)) (*delayq.Delivery, error) {
	for ; ; wait.Sleep(ctx, pollInterval) {
		scanCount := b.Control.GetCursor(scanTask).Version
		d, err := tryReceive()
		if !errors.Is(err, delayq.ErrEmpty) {
			return d, err
		}
		s, err := b.Connection.GetSession(ctx, true)
		if err != nil {
			return nil, err
		}
		switch err := s.Run(ctx, func() error { return b.Control.Refresh(s.Conn) }, func() {}); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case topology.IsStreamUnavailable(err): // no scan can have a claim either
			return nil, delayq.ErrEmpty
		case b.Spec.IsPermanentError(err):
			return nil, b.Spec.AddRemediation(err)
		case err != nil:
			s.Fail(err)
		case b.Control.GetClaimRemainder(scanTask) <= 0 && b.Control.GetCursor(scanTask).Version == scanCount:
			return nil, delayq.ErrEmpty
		}
	}
}

var errTooManyUnacked = errors.New("delayq: listing dead letters takes them all at once, and they exceed max_unacked")

func (b *Dead) scanExclusively(ctx context.Context, s *reconnect.Session, page *pageBuilder) error {
	b.Consumer.FlushSettlements() // or a dead letter that was just released would be in neither source
	for ; ; wait.Sleep(ctx, pollInterval) {
		if err := cmp.Or(ctx.Err(), s.Ctx.Err()); err != nil {
			return err
		}
		if b.Control.Refresh(s.Conn) != nil {
			break // the broker has no streams, or the scan will fail too
		}
		claimCtx, cancel := context.WithTimeout(s.Ctx, claimTimeout)
		claim, won, err := b.Control.ClaimTask(claimCtx, s.Conn, scanTask)
		cancel()
		if won {
			defer func() {
				releaseCtx, cancel := context.WithTimeout(s.ConnectionCtx, claimTimeout)
				defer cancel()
				_ = b.Control.ReleaseTask(releaseCtx, claim, wire.Cursor{}) // the claim also expires
			}()
		}
		if won || err != nil {
			break
		}
	}
	// The order is that in which a dead letter can move while it is not taken.
	for _, m := range b.Consumer.ListBuffered() {
		page.add(&m)
	}
	if err := b.scanQueue(ctx, s.Conn, b.Spec.Legacy.Names.Dead, page); err != nil && !transport.HasCode(err, amqp.NotFound) {
		return err
	}
	if err := b.scanQueue(ctx, s.Conn, b.Spec.Names.Dead, page); err != nil {
		return err
	}
	for _, m := range b.Consumer.ListBuffered() {
		page.add(&m)
	}
	if err := restore.ScanDeadOverflow(s.Conn, b.Spec, b.Control, page.addDelivery); !topology.IsStreamUnavailable(err) {
		return err
	}
	return nil
}

func (b *Dead) scanQueue(ctx context.Context, conn transport.Conn, queue string, page *pageBuilder) error {
	return transport.WithChannel(conn, func(ch transport.Channel) error {
		count := 0
		var batchEnds []transport.RequeuePoint
		for size := restore.NewBatchSize(b.Spec); ctx.Err() == nil; {
			batch, err := transport.FetchBatch(ch, queue, size.Limit)
			if err != nil {
				return err
			}
			if len(batch) == 0 {
				return transport.RequeueInOrder(ch, queue, true, batchEnds...)
			}
			for i := range batch {
				page.addDelivery(&batch[i])
			}
			size.Adapt(batch)
			count += len(batch)
			batchEnds = append(batchEnds, transport.RequeuePoint{LastTag: batch[len(batch)-1].DeliveryTag, QueuedCount: count})
			if b.Spec.Config.MaxUnacked > 0 && count+size.Limit > b.Spec.Config.MaxUnacked {
				return fmt.Errorf("%w=%d", errTooManyUnacked, b.Spec.Config.MaxUnacked)
			}
		}
		return ctx.Err()
	})
}

// pageBuilder keeps the oldest matching dead letters that fit in maxBytes.
type pageBuilder struct {
	query    driver.ListQuery
	maxBytes int64

	messages []driver.ListedMessage
	bytes    int64
	// ceiling, if not 0, is the first sequence number that was left for the next page.
	ceiling uint64
}

func getSize(m *driver.ListedMessage) int64 {
	size := listedOverhead + len(m.Key) + len(m.Body) + len(m.Reason)
	for name, value := range m.Header {
		size += len(name) + len(value)
	}
	return int64(size)
}

func (p *pageBuilder) addDelivery(d *amqp.Delivery) {
	m := wire.DecodeDelivery(d, 0)
	p.add(&m)
}

func (p *pageBuilder) add(m *wire.Message) {
	seq := m.GetStableSequence()
	if seq <= p.query.After.Seq || (p.ceiling != 0 && seq >= p.ceiling) || !p.query.Matches(m.Key, delayq.StateDead, m.Due) ||
		(p.query.Recurring && m.Cron == "") {
		return
	}
	listed := driver.ListedMessage{MessageInfo: m.ToMessageInfo(delayq.StateDead), Position: driver.Position{Seq: seq}}
	p.messages, p.bytes = append(p.messages, listed), p.bytes+getSize(&listed)
	if p.bytes > p.maxBytes+p.maxBytes/4 {
		p.trim()
	}
}

// trim sorts the messages, removes duplicates, and drops the newest that do not fit.
func (p *pageBuilder) trim() {
	slices.SortFunc(p.messages, func(a, b driver.ListedMessage) int { return a.Position.Compare(b.Position) })
	p.messages = slices.CompactFunc(p.messages, func(a, b driver.ListedMessage) bool { return a.Position == b.Position && a.ID == b.ID })
	p.bytes = 0
	for i := range p.messages {
		size := getSize(&p.messages[i])
		if i > 0 && p.bytes+size > p.maxBytes {
			p.ceiling = p.messages[i].Position.Seq
			p.messages = slices.Delete(p.messages, i, len(p.messages))
			return
		}
		p.bytes += size
	}
}

func (p *pageBuilder) finish() driver.Page {
	p.trim()
	page := driver.Page{Messages: p.messages, IsLast: p.ceiling == 0}
	if !page.IsLast {
		page.Next = p.messages[len(p.messages)-1].Position
	}
	return page
}
