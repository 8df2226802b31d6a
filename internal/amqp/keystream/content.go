package keystream

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	// readConcurrency is how many ranges one call reads at once, each on its own channel.
	readConcurrency = 16
	// contentTimeout bounds the wait for a message that is past the end of a truncated stream.
	contentTimeout = 10 * time.Second
)

// ErrContentDropped means that the stream no longer holds the copy of a live message.
var ErrContentDropped = errors.New("its copy is no longer in the key stream, though the message will still be delivered")

// contentReader reads ranges of the key stream, on the reader's connection.
type contentReader struct {
	stream     string
	connection *reconnect.Connection
	tagCount   atomic.Uint64

	mu sync.Mutex
	// idle holds open channels of session, because a channel's first read of a stream is slow.
	session *reconnect.Session
	idle    []contentChannel
}

// contentChannel is a channel and its current prefetch.
type contentChannel struct {
	transport.Channel
	prefetch int
}

// readEnvelopes returns the messages of the first entries, in order: all of them,
// or as many as reach maxBytes. Those whose copies were dropped are zero. It waits through an outage.
func (c *contentReader) readEnvelopes(ctx context.Context, entries []*keyindex.Entry, maxBytes int64) ([]wire.Envelope, error) {
	envelopes, found := make([]wire.Envelope, len(entries)), make([]bool, len(entries))
	var size atomic.Int64
	readers, readCtx := errgroup.WithContext(ctx)
	readers.SetLimit(readConcurrency)
	for _, r := range planRanges(entries) {
		if size.Load() >= maxBytes {
			break
		}
		readers.Go(func() error {
			bodies, err := c.readBodies(readCtx, r.first.Offset, r.last.Offset)
			var records []wire.KeyRecord
			for j := 0; err == nil && j < len(r.indexes); j++ {
				i := r.indexes[j]
				if j == 0 || entries[i].Offset != entries[r.indexes[j-1]].Offset {
					_, records, _ = wire.DecodeKeyBatch(nil, bodies[entries[i].Offset]) // anything else holds no content
				}
				envelopes[i], err = findEnvelope(records, entries[i])
				found[i] = true
				size.Add(int64(len(envelopes[i].Body) + len(envelopes[i].Header)))
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	if count := slices.Index(found, false); count >= 0 {
		return envelopes[:count], nil
	}
	return envelopes, nil
}

func isDropped(e wire.Envelope) bool { return !e.IsRecorded() }

func (c *contentReader) readRetainedEnvelopes(ctx context.Context, entries []*keyindex.Entry, maxBytes int64) (_ []wire.Envelope, readCount int, _ error) {
	envelopes, err := c.readEnvelopes(ctx, entries, maxBytes)
	readCount = len(envelopes)
	return slices.DeleteFunc(envelopes, isDropped), readCount, err
}

// findEnvelope copies the content, so that it does not keep the whole stream message in memory.
func findEnvelope(records []wire.KeyRecord, e *keyindex.Entry) (wire.Envelope, error) {
	for i := range records {
		if r := &records[i]; r.Token == e.Token && len(r.Content) > 0 {
			return wire.Decode(slices.Clone(r.Content))
		}
	}
	return wire.Envelope{}, nil
}

// readBodies returns, by offset, the messages from first to last that the stream still has.
func (c *contentReader) readBodies(ctx context.Context, first, last int64) (map[int64][]byte, error) {
	for {
		s, err := c.connection.GetSession(ctx, true)
		if err != nil {
			return nil, err
		}
		results := make(chan map[int64][]byte, 1)
		failures := make(chan error, 1)
		if !s.Go(func() error {
			if err := c.consumeRange(s, first, last, results); err != nil {
				failures <- err
			}
			return nil
		}) {
			continue
		}
		select {
		case bodies := <-results:
			return bodies, nil
		case err := <-failures:
			if errors.Is(err, amqp.ErrChannelMax) || errors.Is(err, delayq.ErrClosed) {
				return nil, err
			}
			s.Fail(err)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// consumeRange sends the bodies to results as soon as they have arrived, and then ends its consumer.
func (c *contentReader) consumeRange(s *reconnect.Session, first, last int64, results chan<- map[int64][]byte) error {
	ch, err := c.acquireChannel(s, int(last-first+1))
	if err != nil {
		return err
	}
	tag := "content" + strconv.FormatUint(c.tagCount.Add(1), 10)
	deliveries, err := ch.Consume(c.stream, tag, false, false, false, false, amqp.Table{transport.StreamOffsetHeader: first})
	if err != nil {
		return err
	}
	timeout := time.NewTimer(contentTimeout)
	defer timeout.Stop()
	for bodies := map[int64][]byte{}; ; {
		select {
		case d, ok := <-deliveries:
			if !ok {
				return amqp.ErrClosed
			}
			offset := transport.GetStreamOffset(&d)
			if bodies[offset] = d.Body; offset < last {
				continue
			}
			results <- bodies
			if ch.Cancel(tag, false) != nil {
				return nil
			}
			for extra := range deliveries {
				d = extra
			}
			if ch.Ack(d.DeliveryTag, true) == nil {
				c.releaseChannel(s, ch)
			}
		case <-timeout.C:
			results <- bodies
			_ = ch.Close()
		case <-s.Ctx.Done():
			return amqp.ErrClosed
		}
		return nil
	}
}

func (c *contentReader) acquireChannel(s *reconnect.Session, prefetch int) (ch contentChannel, err error) {
	c.mu.Lock()
	if c.session != s {
		c.session, c.idle = s, nil
	}
	if last := len(c.idle) - 1; last >= 0 {
		ch, c.idle = c.idle[last], c.idle[:last]
	}
	c.mu.Unlock()
	if ch.Channel == nil {
		ch.Channel, err = s.Conn.Channel()
	}
	if err == nil && ch.prefetch != prefetch {
		ch.prefetch, err = prefetch, ch.Qos(prefetch, 0, false)
	}
	return ch, err
}

func (c *contentReader) releaseChannel(s *reconnect.Session, ch contentChannel) {
	c.mu.Lock()
	keep := c.session == s && len(c.idle) < min(readConcurrency, s.Conn.ChannelLimit()-transport.MinChannels)
	if keep {
		c.idle = append(c.idle, ch)
	}
	c.mu.Unlock()
	if !keep {
		_ = ch.Close()
	}
}
