package faulttest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

// The load of a faultScenario. A message's number determines its treatment: of every 20, six are
// keyed, two of those are cancelled, and one is replaced.
const (
	batchSize  = 20
	maxBatches = 64 // concurrent batches per producer
	retryDelay = time.Second
	// Most delays are below typicalMaxDelay. One message per batch passes through two TTL queues.
	typicalMaxDelay = 5 * time.Second
	longDelay       = 17500 * time.Millisecond
)

func isKeyed(n uint64) bool { return n%batchSize < 6 }

// getLastAttempt returns 2 for one message in 13, which the receiver retries once.
func getLastAttempt(n uint64) int {
	if n%13 == 0 {
		return 2
	}
	return 1
}

func formatKey(n uint64) string { return "key-" + strconv.FormatUint(n, 10) }

// encodeBody returns a body of 128 bytes.
func encodeBody(n uint64) []byte { return bytes.Repeat(binary.BigEndian.AppendUint64(nil, n), 16) }

func decodeNumber(j delayq.Job) uint64 { return binary.BigEndian.Uint64(j.Body) }

func runProducer(ctx context.Context, q delayq.Delayer, s *childConfig) error {
	tick := time.NewTicker(time.Second * (batchSize + 1) / time.Duration(s.Rate))
	defer tick.Stop()
	batches, ctx := errgroup.WithContext(ctx)
	batches.SetLimit(maxBatches)
	for ; ctx.Err() == nil; <-tick.C {
		first := s.FirstNumber
		s.FirstNumber += 2 * batchSize // reserves numbers for the replacements
		batches.Go(func() error { return produceBatch(context.WithoutCancel(ctx), q, first) })
	}
	return batches.Wait()
}

func produceBatch(ctx context.Context, q delayq.Delayer, first uint64) error {
	msgs := make([]delayq.Message, batchSize)
	for i := range msgs {
		n := first + uint64(i)
		msgs[i] = delayq.Message{At: time.Now().Add(rand.N(typicalMaxDelay)), Body: encodeBody(n)}
		if isKeyed(n) {
			msgs[i].Key = formatKey(n)
		}
	}
	msgs[rand.N(batchSize)].At = time.Now().Add(longDelay)
	if err := scheduleAndReport(ctx, q, msgs...); err != nil {
		return ignoreFaultError(err)
	}

	reportEvents(event{Kind: cancelStarted, N: first}, event{Kind: cancelStarted, N: first + 1})
	if err := q.Cancel(ctx, formatKey(first), formatKey(first+1)); err != nil {
		return ignoreFaultError(err)
	}
	old, successor := first+2, first+2+batchSize
	reportEvents(event{Kind: cancelConfirmed, N: first}, event{Kind: cancelConfirmed, N: first + 1}, event{Kind: cancelStarted, N: old, Successor: successor})
	replacement := delayq.Message{Key: formatKey(old), At: time.Now().Add(rand.N(typicalMaxDelay)), Body: encodeBody(successor)}
	if err := scheduleAndReport(ctx, q, replacement); err != nil {
		return ignoreFaultError(err)
	}
	reportEvents(event{Kind: cancelConfirmed, N: old})
	return nil
}

// ignoreFaultError returns nil for the errors that the contract allows during a fault, and
// otherwise err.
func ignoreFaultError(err error) error {
	if errors.Is(err, delayq.ErrUnconfirmed) || errors.Is(err, delayq.ErrStale) {
		return nil
	}
	return err
}

func scheduleAndReport(ctx context.Context, q delayq.Delayer, msgs ...delayq.Message) error {
	events := make([]event, len(msgs))
	for i, m := range msgs {
		events[i] = event{Kind: scheduleStarted, N: decodeNumber(delayq.Job{Body: m.Body}), Due: m.At.UnixNano()}
	}
	reportEvents(events...)
	if err := q.Schedule(ctx, msgs...); err != nil {
		return err
	}
	for i := range events {
		events[i].Kind = scheduleConfirmed
	}
	reportEvents(events...)
	return nil
}

func reportDelivery(j delayq.Job) {
	reportEvents(event{Kind: delivered, N: decodeNumber(j), Attempt: uint8(j.Attempt), Due: j.Due.UnixNano()})
}

func runConsumer(ctx context.Context, q delayq.Delayer, _ *childConfig) error {
	handlers, ctx := errgroup.WithContext(ctx)
	for range 16 {
		handlers.Go(func() error {
			for {
				d, err := q.Receive(ctx)
				if err == nil {
					err = ignoreFaultError(handleDelivery(context.WithoutCancel(ctx), d))
				} else if ctx.Err() != nil {
					return nil
				}
				if err != nil {
					return err
				}
			}
		})
	}
	return handlers.Wait()
}

func handleDelivery(ctx context.Context, d *delayq.Delivery) error {
	n := decodeNumber(d.Job)
	if !bytes.Equal(d.Body, encodeBody(n)) || isKeyed(n) != (d.Key != "") || d.Attempt > getLastAttempt(n) {
		return fmt.Errorf("corrupt delivery: %+v", d.Job)
	}
	reportDelivery(d.Job)
	if d.Attempt < getLastAttempt(n) {
		return d.Retry(ctx, retryDelay)
	}
	return d.Ack(ctx)
}
