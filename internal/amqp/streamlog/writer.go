package streamlog

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// maxGroupSize is the most requests in one write.
	maxGroupSize    = 1024
	writeRetryDelay = 5 * time.Second
)

// writer appends to a stream. It has one write in flight, and the next holds all
// that was requested meanwhile. So records keep their order, and a busy stream has
// few messages to replay.
type writer struct {
	publisher *publisher.Publisher
	route     *topology.Route
	format    Format
	log       *slog.Logger
	status    *syncStatus

	requests chan *appendRequest
	// asyncReady is signalled when asyncRecords has grown.
	asyncReady    chan struct{}
	ctx           context.Context
	abort         context.CancelFunc
	closing, done chan struct{}
	startOnce     sync.Once

	mu           sync.Mutex
	asyncRecords []asyncRecord
	// asyncCount counts the asynchronous records that are not confirmed.
	asyncCount int
}

type appendRequest struct {
	records [][]byte
	result  chan error
}

type asyncRecord struct {
	record      []byte
	onConfirmed func()
}

func newWriter(cfg Config, status *syncStatus) *writer {
	w := &writer{
		publisher: cfg.Publisher, route: cfg.Route, format: cfg.Format, log: cfg.Log, status: status,
		requests: make(chan *appendRequest), asyncReady: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
	w.ctx, w.abort = context.WithCancel(context.Background())
	return w
}

func (w *writer) appendRecords(ctx context.Context, records [][]byte) error {
	w.startOnce.Do(func() { go w.run() })
	request := &appendRequest{records: records, result: make(chan error, 1)}
	for requests := w.requests; ; {
		select {
		case requests <- request:
			requests = nil
		case err := <-request.result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-w.done:
			return delayq.ErrClosed
		}
	}
}

func (w *writer) appendAsync(record []byte, onConfirmed func()) {
	w.startOnce.Do(func() { go w.run() })
	w.mu.Lock()
	w.asyncRecords = append(w.asyncRecords, asyncRecord{record, onConfirmed})
	w.asyncCount++
	w.mu.Unlock()
	wait.Signal(w.asyncReady)
}

// flush returns when the asynchronous records appended so far are confirmed.
func (w *writer) flush(ctx context.Context) error {
	w.mu.Lock()
	isIdle := w.asyncCount == 0
	w.mu.Unlock()
	if isIdle {
		return nil
	}
	return w.appendRecords(ctx, nil)
}

func (w *writer) run() {
	defer close(w.done)
	for closing := false; !closing; {
		var group []*appendRequest
		select {
		case request := <-w.requests:
			group = append(group, request)
		case <-w.asyncReady:
		case <-w.closing:
			closing = true
		}
		for more := true; more && len(group) < maxGroupSize; {
			select {
			case request := <-w.requests:
				group = append(group, request)
			default:
				more = false
			}
		}
		async, records := w.takeAsync()
		for _, request := range group {
			records = append(records, request.records...)
		}
		err := w.writeRecords(records, w.writeAsync)
		w.finishAsync(async, err)
		for _, request := range group {
			request.result <- err
		}
	}
}

func (w *writer) takeAsync() (async []asyncRecord, records [][]byte) {
	w.mu.Lock()
	async, w.asyncRecords = w.asyncRecords, nil
	w.mu.Unlock()
	for _, a := range async {
		records = append(records, a.record)
	}
	return async, records
}

// writeAsync lets asynchronous records overtake the rest of a large write, because other handles wait for some.
func (w *writer) writeAsync() {
	async, records := w.takeAsync()
	w.finishAsync(async, w.writeRecords(records, func() {}))
}

// writeRecords packs the records into messages of at most Format.MaxMessageBytes, or of
// one record. It calls betweenMessages before each message but the first.
func (w *writer) writeRecords(records [][]byte, betweenMessages func()) error {
	for partlyStored := false; len(records) > 0; partlyStored = true {
		if partlyStored {
			betweenMessages()
		}
		header := w.format.EncodeHeader()
		count, size := 1, len(header)+len(records[0])
		for ; count < len(records) && size+len(records[count]) <= w.format.MaxMessageBytes; count++ {
			size += len(records[count])
		}
		body := slices.Grow(header, size)
		for _, record := range records[:count] {
			body = append(body, record...)
		}
		records = records[count:]
		if err := w.publisher.Send(w.ctx, publisher.Request{To: w.route, Body: body}); w.ctx.Err() != nil {
			return delayq.ErrClosed
		} else if err != nil && partlyStored {
			return publisher.UnwrapBatchError(err) // not a refusal of all the records
		} else if err != nil {
			return err
		}
	}
	return nil
}

// finishAsync runs the callbacks of confirmed records. It keeps records that the
// broker refused for a retry, because a reader may be waiting for one.
func (w *writer) finishAsync(async []asyncRecord, err error) {
	if len(async) == 0 || w.ctx.Err() != nil {
		return
	}
	if err != nil {
		w.log.Error("delayq: cannot write to the key stream, so keyed messages are held up", "error", err)
		w.status.recordFailure(err)
		time.AfterFunc(writeRetryDelay, func() { wait.Signal(w.asyncReady) })
	}
	w.mu.Lock()
	if err != nil {
		w.asyncRecords, async = slices.Concat(async, w.asyncRecords), nil
	}
	w.asyncCount -= len(async)
	w.mu.Unlock()
	for _, a := range async {
		if a.onConfirmed != nil {
			a.onConfirmed()
		}
	}
}

// close writes the last asynchronous records if the broker confirms them soon.
func (w *writer) close() {
	w.startOnce.Do(func() { close(w.done) })
	close(w.closing)
	if w.publisher.Connection.Err() == nil {
		select {
		case <-w.done:
		case <-time.After(reconnect.CloseTimeout / 2):
		}
	}
	w.abort()
	<-w.done
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.asyncCount > 0 {
		w.log.Warn("delayq: closing with unwritten key records, so settled messages may be delivered again", "records", w.asyncCount)
	}
}
