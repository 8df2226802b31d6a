package restore

import (
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// The tasks of the control stream that restore from the overflow stream. Each has its own cursor.
const (
	taskRestoreLive = "restore-live"
	taskRestoreDead = "restore-dead"
)

// classifyOverflow returns the queue from which an overflow message came and the
// task that restores it. Both are empty for a probe.
func classifyOverflow(n topology.Names, d *amqp.Delivery) (queue, task string) {
	switch d.RoutingKey {
	case topology.FormatOverflowKey(n.Ready):
		return n.Ready, taskRestoreLive
	case topology.FormatOverflowKey(n.Quarantine):
		return n.Quarantine, taskRestoreLive
	case topology.FormatOverflowKey(n.Dead):
		return n.Dead, taskRestoreDead
	}
	return "", ""
}

func getCursorAfter(d *amqp.Delivery) wire.Cursor {
	return wire.NewCursorAfter(transport.GetStreamOffset(d), d.Body)
}

// formatRestoredEntry returns the entry of d in [wire.Cursor.Restored].
func formatRestoredEntry(d *amqp.Delivery) string {
	return fmt.Sprintf("%d:%d", transport.GetStreamOffset(d), crc32.ChecksumIEEE(d.Body))
}

// readOverflow returns up to limit messages from cursor on. If the message before
// the cursor has changed, the stream was recreated or truncated, and it reads from the start.
// It also returns the offset at which it has read.
func readOverflow(conn transport.Conn, stream string, cursor wire.Cursor, limit int) (page []amqp.Delivery, start int64, err error) {
	// An empty page can also come from a replica that lags, so it is read again.
	const attemptCount, retryDelay = 3, 100 * time.Millisecond
	for attempt := 0; cursor.Offset > 0 && attempt < attemptCount; attempt++ {
		time.Sleep(time.Duration(attempt) * retryDelay)
		page, err := transport.ReadStream(conn, stream, cursor.Offset-1, limit+1)
		if err != nil {
			return nil, 0, err
		}
		if len(page) > 0 {
			if getCursorAfter(&page[0]).IsSamePosition(cursor) {
				return page[1:], cursor.Offset, nil
			}
			break
		}
	}
	page, err = transport.ReadStream(conn, stream, 0, limit)
	return page, 0, err
}

// ScanDeadOverflow calls visit for each dead letter that waits in the overflow stream. Refresh log first.
func ScanDeadOverflow(conn transport.Conn, spec *topology.QueueSpec, log *control.Log, visit func(*amqp.Delivery)) error {
	for size, cursor := NewBatchSize(spec), log.GetCursor(taskRestoreDead); ; {
		page, _, err := readOverflow(conn, spec.Names.Overflow, cursor, size.Limit)
		if err != nil || len(page) == 0 {
			return err
		}
		for i := range page {
			if _, task := classifyOverflow(spec.Names, &page[i]); task == taskRestoreDead {
				visit(&page[i])
			}
		}
		cursor = getCursorAfter(&page[len(page)-1])
		size.Adapt(page)
	}
}

// OverflowCounter counts the messages that wait in the overflow stream. It
// stores its read position, so that an unchanged backlog is read once.
type OverflowCounter struct {
	spec    *topology.QueueSpec
	control *control.Log

	mu     sync.Mutex
	counts map[string]overflowCount
}

// overflowCount is the number of one task's messages between two cursors.
type overflowCount struct {
	start, end wire.Cursor
	count      int
}

// NewOverflowCounter returns a counter that has read nothing.
func NewOverflowCounter(spec *topology.QueueSpec, log *control.Log) *OverflowCounter {
	return &OverflowCounter{spec: spec, control: log, counts: map[string]overflowCount{}}
}

// CountOverflow is Count for a caller that has no handle.
func CountOverflow(conn transport.Conn, spec *topology.QueueSpec) (live, dead int, err error) {
	return NewOverflowCounter(spec, control.NewLog(spec.Names, control.NewState(), nil)).Count(conn)
}

// Count returns how many live messages and dead letters wait in the overflow stream.
func (c *OverflowCounter) Count(conn transport.Conn) (live, dead int, err error) {
	if page, err := transport.ReadStream(conn, c.spec.Names.Overflow, 0, 1); err != nil || len(page) == 0 {
		return 0, 0, err
	}
	if err := c.control.Refresh(conn); err != nil {
		return 0, 0, err
	}
	if live, err = c.countTask(conn, taskRestoreLive); err != nil {
		return 0, 0, err
	}
	dead, err = c.countTask(conn, taskRestoreDead)
	return live, dead, err
}

func (c *OverflowCounter) countTask(conn transport.Conn, task string) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counted := c.counts[task]
	if cursor := c.control.GetCursor(task); cursor != counted.start {
		counted = overflowCount{start: cursor, end: cursor}
	}
	for size := NewBatchSize(c.spec); ; {
		page, start, err := readOverflow(conn, c.spec.Names.Overflow, counted.end, size.Limit)
		if start != counted.end.Offset { // the stream has changed
			counted.count = 0
		}
		if err != nil || len(page) == 0 {
			return counted.count, err
		}
		for i := range page {
			if _, owner := classifyOverflow(c.spec.Names, &page[i]); owner == task {
				counted.count++
			}
		}
		counted.end = getCursorAfter(&page[len(page)-1])
		c.counts[task] = counted
		size.Adapt(page)
	}
}
