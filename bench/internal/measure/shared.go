package measure

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/delayq/delayq/bench/internal/subject"
)

// newChildJob returns j for a new process that runs driver on the queue of s.
func (j Job) newChildJob(s subject.Subject, driver Driver) (Job, error) {
	shared, ok := s.(subject.SharedQueue)
	if !ok {
		return j, fmt.Errorf("subject %s has no URL that another process can open", j.Subject)
	}
	j.Driver, j.Server.Addr = driver, shared.GetURL()
	return j, nil
}

// measureDepth loads Count keys that wait for an hour. New processes then read them, and one runs
// the paced load in front of them.
func (j Job) measureDepth(ctx context.Context, s subject.Subject) (Sample, error) {
	loader := j
	loader.Min, loader.Max = time.Hour, time.Hour
	loaded, err := loader.measureKeys(ctx, s)
	if err != nil {
		return Sample{}, err
	}
	paced, err := j.newChildJob(s, Paced)
	if err != nil {
		return Sample{}, err
	}
	sample, err := j.RunInChild(ctx, paced)
	if err == nil {
		maps.Copy(sample.Values, loaded.Values)
	}
	return sample, err
}

// measureCrossProcess times each message from another process's call of Schedule until it arrives.
func (j Job) measureCrossProcess(ctx context.Context, s subject.Subject) (Sample, error) {
	sender, err := j.newChildJob(s, sendTimes)
	if err != nil {
		return Sample{}, err
	}
	arrivals, latencies := make(chan float64, j.Count), make([]float64, j.Count)
	err = runWithConsumer(ctx, s, func(body []byte) {
		arrivals <- toMillis(time.Since(time.Unix(0, int64(readSerial(body)))))
	}, func(ctx context.Context) error {
		if _, err := j.RunInChild(ctx, sender); err != nil {
			return err
		}
		for i := range latencies {
			select {
			case latencies[i] = <-arrivals:
			case <-time.After(lossTimeout):
				return fmt.Errorf("only %d of %d messages arrived", i, j.Count)
			}
		}
		return nil
	})
	slices.Sort(latencies)
	return Sample{Values: map[Metric]float64{
		P50: computeQuantile(latencies, 0.5), P99: computeQuantile(latencies, 0.99), MaxLateness: computeQuantile(latencies, 1),
	}}, err
}

// sendCurrentTimes schedules Count messages with no delay, each with the time of its call as its
// serial number. The intervals are random, so that they have no phase relative to a poll.
func (j Job) sendCurrentTimes(ctx context.Context, s subject.Subject) (Sample, error) {
	const maxInterval = 50 * time.Millisecond
	random, msgs := rand.New(rand.NewPCG(j.Seed, 0)), newMessages(1, j.Body)
	for range j.Count {
		if err := sleep(ctx, time.Duration(random.Int64N(int64(maxInterval)))); err != nil {
			return Sample{}, err
		}
		writeSerial(msgs[0].Body, int(time.Now().UnixNano()))
		if err := s.Schedule(ctx, msgs); err != nil {
			return Sample{}, err
		}
	}
	return Sample{}, nil
}
