package measure

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq/bench/internal/subject"
)

const (
	// producers is how many Schedule calls may await their confirms at once.
	producers = 64
	// maxBatch limits the batch size of a producer that is behind schedule.
	maxBatch = 256
	// maxP99Lateness is the p99 lateness below which a rate counts as sustained.
	maxP99Lateness = 1100 * time.Millisecond
)

var errOverrun = errors.New("over 1% of the messages are too late")

// pacer generates open-loop load. Each message's send time and due time are fixed before the run, and
// do not change when the subject stalls.
type pacer struct {
	Job
	// abortOnOverrun ends the run once its p99 can no longer be under maxP99Lateness.
	abortOnOverrun bool
	// ignoreLaterMessages excludes the messages that are due after Duration.
	ignoreLaterMessages bool

	subject          subject.Subject
	deliveryLog      *deliveryLog
	start            time.Time
	end              time.Duration // the last due time that is waited for
	confirmLatencies []float64     // ms from each send time until Schedule returned
	overrun          bool          // the run was aborted
}

func (p *pacer) getSendTime(serial int) time.Duration {
	return time.Duration(serial) * time.Second / time.Duration(p.Rate)
}

func (p *pacer) planMessages() {
	entries := make([]logEntry, max(int(p.Duration.Seconds()*float64(p.Rate)), 1))
	delay := p.newDelayGenerator(0)
	for i := range entries {
		e := &entries[i]
		if e.due = p.getSendTime(i) + delay(); p.Burst {
			e.due = p.Max
		}
		if p.ignoreLaterMessages && e.due > p.Duration {
			e.expectation = mayArrive
		} else {
			p.end = max(p.end, e.due)
		}
	}
	p.deliveryLog, p.confirmLatencies = &deliveryLog{entries: entries}, make([]float64, len(entries))
}

func (j Job) measurePaced(ctx context.Context, s subject.Subject) (Sample, error) {
	return (&pacer{Job: j}).run(ctx, s)
}

func (p *pacer) run(ctx context.Context, s subject.Subject) (sample Sample, err error) {
	p.subject = s
	p.planMessages()
	started, consumerReady := make(chan struct{}), make(chan struct{})
	markConsumerReady := sync.OnceFunc(func() { close(consumerReady) })
	err = runWithConsumer(ctx, s, func(body []byte) {
		if serial := readSerial(body); serial == untimed {
			markConsumerReady()
		} else {
			<-started // already closed: it orders the write of start before this read
			p.deliveryLog.recordArrival(serial, time.Since(p.start))
		}
	}, func(ctx context.Context) error {
		values := map[Metric]float64{}
		if err := p.prepare(ctx, consumerReady, values); err != nil {
			return err
		}
		before := p.readUsage()
		p.start = time.Now()
		close(started)

		group, ctx := errgroup.WithContext(ctx)
		p.startProducers(ctx, group)
		if p.PollStats {
			group.Go(func() (err error) {
				values[StatsBacklog], err = p.pollStats(ctx, p.end)
				return err
			})
		}
		var ended time.Duration
		group.Go(func() error {
			defer func() { ended = time.Since(p.start) }()
			return p.waitForDeliveries(ctx)
		})
		err := group.Wait()
		if p.overrun = errors.Is(err, errOverrun); p.overrun {
			err = nil
		}
		maps.Copy(values, p.readUsage().computeCPUPerMessage(before, len(p.confirmLatencies)))
		if size, err := readResidentBytes(); err == nil {
			values[Resident] = size / mebibyte
		}
		slices.Sort(p.confirmLatencies)
		values[Confirm] = computeQuantile(p.confirmLatencies, 0.99)
		sample = p.deliveryLog.computeSample(ended)
		maps.Copy(sample.Values, values)
		if !p.Keyed {
			delete(sample.Values, Uncancelled)
		}
		return err
	})
	return sample, err
}

// prepare runs the untimed setup: it delivers one message to the consumer, builds the backlog, and
// warms up the subject.
func (p *pacer) prepare(ctx context.Context, consumerReady <-chan struct{}, values map[Metric]float64) error {
	if err := p.subject.Schedule(ctx, newMessages(1, 8)); err != nil {
		return err
	}
	select {
	case <-consumerReady:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(lossTimeout):
		return errors.New("a message with no delay did not arrive")
	}
	warmUpJob := p.Job
	warmUpJob.Min = 0 // a lagging producer or a burst uses delays below Min
	if p.Backlog > 0 {
		backlogJob := Job{Workload: Workload{Min: time.Hour, Max: time.Hour, Body: p.Body, Count: p.Backlog, Goroutines: 4, Batch: maxBatch}}
		if p.PollStats {
			// Stats may query every TTL queue in use, so both measurements need the same TTL queues.
			err := errors.Join(backlogJob.warmUp(ctx, p.subject), warmUpJob.warmUp(ctx, p.subject))
			if err == nil {
				values[StatsEmpty], err = p.pollStats(ctx, time.Second)
			}
			if err != nil {
				return err
			}
		}
		if err := backlogJob.scheduleMessages(ctx, p.subject, nil); err != nil {
			return err
		}
	}
	return warmUpJob.warmUp(ctx, p.subject)
}

// serialRange is the serial numbers from first up to, but not including, end.
type serialRange struct{ first, end int }

// startProducers passes each idle producer the messages whose send time has passed.
func (p *pacer) startProducers(ctx context.Context, group *errgroup.Group) {
	ranges := make(chan serialRange)
	for range producers {
		group.Go(func() error { return p.produce(ctx, ranges) })
	}
	group.Go(func() error {
		defer close(ranges)
		for next, total := 0, len(p.confirmLatencies); next < total; {
			time.Sleep(p.getSendTime(next) - time.Since(p.start))
			s := serialRange{next, next + 1}
			for now := time.Since(p.start); s.end < min(total, next+maxBatch) && p.getSendTime(s.end) <= now; {
				s.end++
			}
			select {
			case ranges <- s:
				next = s.end
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
}

func (p *pacer) produce(ctx context.Context, ranges <-chan serialRange) error {
	msgs := newMessages(0, 0)
	for s := range ranges {
		size := s.end - s.first
		msgs = append(msgs, newMessages(max(size-len(msgs), 0), p.Body)...)
		for i := range size {
			writeSerial(msgs[i].Body, s.first+i)
			msgs[i].At = p.start.Add(p.deliveryLog.entries[s.first+i].due)
			if p.Keyed {
				msgs[i].Key = formatKey(s.first + i)
			}
		}
		if err := p.subject.Schedule(ctx, msgs[:size]); err != nil {
			return err
		}
		now := time.Since(p.start)
		for serial := s.first; serial < s.end; serial++ {
			p.confirmLatencies[serial] = toMillis(now - p.getSendTime(serial))
		}
		if err := p.cancelHalf(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// cancelHalf cancels the odd serial numbers of a keyed run.
func (p *pacer) cancelHalf(ctx context.Context, s serialRange) error {
	var keys []string
	for serial := s.first | 1; p.Keyed && serial < s.end; serial += 2 {
		keys = append(keys, formatKey(serial))
	}
	if keys == nil {
		return nil
	}
	if err := p.subject.Cancel(ctx, keys); err != nil {
		return err
	}
	for serial := s.first | 1; serial < s.end; serial += 2 {
		p.deliveryLog.recordCancel(serial, time.Since(p.start))
	}
	return nil
}

// waitForDeliveries returns when every expected message has arrived, or after lossTimeout.
func (p *pacer) waitForDeliveries(ctx context.Context) error {
	const interval = 250 * time.Millisecond
	if !p.abortOnOverrun {
		if err := sleep(ctx, p.end); err != nil {
			return err
		}
	}
	for {
		if err := sleep(ctx, interval); err != nil {
			return err
		}
		now := time.Since(p.start)
		switch state := p.deliveryLog.getProgress(now, maxP99Lateness); {
		case p.abortOnOverrun && state.tooLate*100 > state.total:
			return errOverrun
		case now > p.end && state.missing == 0, now > max(p.end, state.lastArrival)+lossTimeout:
			return nil
		}
	}
}

// pollStats calls Stats 20 times a second, and returns the median latency in ms.
func (p *pacer) pollStats(ctx context.Context, length time.Duration) (float64, error) {
	var calls []float64
	for began := time.Now(); time.Since(began) < length; {
		called := time.Now()
		if _, err := p.subject.Stats(ctx); err != nil {
			return 0, err
		}
		calls = append(calls, toMillis(time.Since(called)))
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return 0, err
		}
	}
	slices.Sort(calls)
	return computeQuantile(calls, 0.5), nil
}
