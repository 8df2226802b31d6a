package measure

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq/bench/internal/subject"
	"github.com/delayq/delayq/rabbit"
)

// measureCost only counts deliveries, because the clock reads and cache misses of a deliveryLog would
// dominate the result.
func (j Job) measureCost(ctx context.Context, s subject.Subject) (Sample, error) {
	start := j.readUsage()
	if err := j.scheduleMessages(ctx, s, nil); err != nil {
		return Sample{}, err
	}
	filled := j.readUsage()
	if elapsed := filled.at.Sub(start.at); j.Min > 0 && elapsed > j.Min {
		return Sample{}, fmt.Errorf("scheduling took %v, longer than the shortest delay, so the messages were never all waiting concurrently", elapsed.Round(time.Millisecond))
	}

	var received atomic.Int64
	var end usage
	var firstArrival atomic.Pointer[time.Time]
	allReceived := make(chan struct{})
	err := runWithConsumer(ctx, s, func([]byte) {
		count := received.Add(1)
		if count == 1 {
			firstArrival.Store(new(time.Now()))
		}
		if count == int64(j.Count) {
			close(allReceived)
		}
	}, func(ctx context.Context) error {
		for before := int64(0); ; before = received.Load() {
			select {
			case <-allReceived:
				end = j.readUsage()
				return nil
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(j.Max + lossTimeout):
				if received.Load() == before {
					return fmt.Errorf("only %d of %d messages arrived", before, j.Count)
				}
			}
		}
	})
	values := end.computeCPUPerMessage(start, j.Count)
	if err == nil && j.Max == 0 { // the consumer has stopped, so its acknowledgements are included
		values[ReceiveRate] = float64(j.Count) / time.Since(*firstArrival.Load()).Seconds()
	}
	values[ScheduleNs] = nanosPerMessage(filled.at.Sub(start.at), j.Count)
	values[ReceiveCPU] = nanosPerMessage(end.client-filled.client, j.Count)
	return Sample{Values: values}, err
}

func (j Job) measurePublish(ctx context.Context, s subject.Subject) (Sample, error) {
	if err := j.warmUp(ctx, s); err != nil {
		return Sample{}, err
	}
	start := j.readUsage()
	err := j.scheduleMessages(ctx, s, nil)
	end := j.readUsage()
	values := end.computeCPUPerMessage(start, j.Count)
	values[PublishRate] = float64(j.Count) / end.at.Sub(start.at).Seconds()
	return Sample{Values: values}, err
}

func (j Job) measureCancel(ctx context.Context, s subject.Subject) (Sample, error) {
	keys := formatKeys(0, j.Count)
	start := j.readUsage()
	if err := j.scheduleMessages(ctx, s, keys); err != nil {
		return Sample{}, err
	}
	filled := time.Now()
	for i := range keys {
		if err := s.Cancel(ctx, keys[i:i+1]); err != nil {
			return Sample{}, err
		}
	}
	values := j.readUsage().computeCPUPerMessage(start, j.Count)
	values[ScheduleNs] = nanosPerMessage(filled.Sub(start.at), j.Count)
	return Sample{Values: values}, nil
}

func (j Job) measureIdle(ctx context.Context, s subject.Subject) (Sample, error) {
	const stabilizationDelay = 200 * time.Millisecond
	sampleDuration := cmp.Or(j.Duration, time.Second)
	values := map[Metric]float64{}
	empty := measureLiveHeap()
	err := runWithConsumer(ctx, s, func([]byte) {}, func(ctx context.Context) error {
		if err := j.scheduleMessages(ctx, s, nil); err != nil {
			return err
		}
		if size := measureLiveHeap() - empty; j.Count > 0 {
			values[Overhead] = size/float64(j.Count) - float64(j.Body)
		}
		if err := sleep(ctx, stabilizationDelay); err != nil {
			return err
		}
		start := j.readUsage()
		err := sleep(ctx, sampleDuration)
		values[IdleCPU] = 100 * float64(j.readUsage().client-start.client) / float64(sampleDuration)
		return err
	})
	return Sample{Values: values}, err
}

// measureHops calls the routing code directly, and needs no broker.
func (j Job) measureHops() (Sample, error) {
	route := map[string]func(time.Duration) int{"rabbit": rabbit.Hops, "binary-ladder": subject.CountLadderHops}[j.Subject]
	if route == nil {
		return Sample{}, fmt.Errorf("subject %s has no TTL queue chain", j.Subject)
	}
	delay, total := j.newDelayGenerator(0), 0
	for range j.Count {
		total += route(delay())
	}
	return Sample{Values: map[Metric]float64{MeanHops: float64(total) / float64(j.Count)}}, nil
}
