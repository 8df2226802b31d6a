package measure

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/bench/internal/subject"
)

const (
	// untimed is the serial number of warm-up and backlog messages.
	untimed = math.MaxUint32
	// lossTimeout is the time without any arrival after which overdue messages count as lost.
	lossTimeout = 15 * time.Second
	// warmUpCount is enough random delays to use every TTL queue of a chain.
	warmUpCount = 512
)

func writeSerial(body []byte, serial int) { binary.LittleEndian.PutUint64(body, uint64(serial)) }
func readSerial(body []byte) int          { return int(binary.LittleEndian.Uint64(body)) }
func formatKey(serial int) string         { return "key-" + strconv.Itoa(serial) }

// newDelayGenerator returns a generator of the job's delays. The same seed and stream produce the same
// delays for every subject.
func (j Job) newDelayGenerator(stream int) func() time.Duration {
	random := rand.New(rand.NewPCG(j.Seed, uint64(stream)))
	return func() time.Duration { return j.Min + time.Duration(random.Int64N(int64(j.Max-j.Min)+1)) }
}

// newMessages returns count untimed messages that a producer can modify and reuse.
func newMessages(count, bodyBytes int) []delayq.Message {
	msgs := make([]delayq.Message, count)
	for i := range msgs {
		msgs[i].Body = make([]byte, bodyBytes)
		writeSerial(msgs[i].Body, untimed)
	}
	return msgs
}

// scheduleMessages schedules Count untimed messages as fast as s accepts them. keys may be nil.
func (j Job) scheduleMessages(ctx context.Context, s subject.Subject, keys []string) error {
	group, ctx := errgroup.WithContext(ctx)
	producers := max(j.Goroutines, 1)
	for p := range producers {
		group.Go(func() error {
			delay, msgs := j.newDelayGenerator(p), newMessages(max(j.Batch, 1), j.Body)
			for next, end := p*j.Count/producers, (p+1)*j.Count/producers; next < end; next += len(msgs) {
				msgs = msgs[:min(len(msgs), end-next)]
				for i := range msgs {
					msgs[i].After = delay()
					if keys != nil {
						msgs[i].Key = keys[next+i]
					}
				}
				if err := s.Schedule(ctx, msgs); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// warmUp schedules untimed messages across the job's delays, so that lazy initialization finishes
// before timing starts. They are sorted by delay to avoid head-of-line blocking in a queue with
// per-message TTLs.
func (j Job) warmUp(ctx context.Context, s subject.Subject) error {
	delay, msgs := j.newDelayGenerator(-1), newMessages(warmUpCount, 8)
	for i := range msgs {
		msgs[i].After = delay()
		if j.Keyed {
			msgs[i].Key = formatKey(-1 - i)
		}
	}
	slices.SortFunc(msgs, func(a, b delayq.Message) int { return int(a.After - b.After) })
	return s.Schedule(ctx, msgs)
}

// runWithConsumer runs f while the consumer of s calls handle. If the consumer fails, it cancels f's
// context and returns the consumer's error.
func runWithConsumer(ctx context.Context, s subject.Subject, handle func([]byte), f func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		stop(errors.Join(errors.New("the consumer stopped"), s.Consume(ctx, handle)))
	}()
	err := f(ctx)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop(nil)
	<-stopped
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
