package measure

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq/bench/internal/subject"
)

const (
	// The intervals at which the dashboard polls.
	countsInterval, listInterval = 2 * time.Second, 5 * time.Second
	// phaseLength is just over listInterval, so that the server's cache serves no summary.
	phaseLength = listInterval + 100*time.Millisecond
	// readyCount messages are kept ready, and are replaced in batches of refillCount.
	readyCount, refillCount = 2000, 500
)

// measureDashboard serves a queue that has Count waiting keys, and times the dashboard's requests.
// It then compares the rates at which the subject's consumer works with and without an open dashboard.
func (j Job) measureDashboard(ctx context.Context, s subject.Subject) (_ Sample, err error) {
	shared, ok := s.(subject.SharedQueue)
	if !ok {
		return Sample{}, fmt.Errorf("subject %s has no URL that another process can open", j.Subject)
	}
	if err := j.scheduleMessages(ctx, s, formatKeys(0, j.Count)); err != nil {
		return Sample{}, err
	}
	if err := j.addDeadLetters(ctx, shared.GetURL(), max(j.Count/deadLetterRatio, 1)); err != nil {
		return Sample{}, err
	}
	server, err := subject.StartServer(ctx, shared.GetURL())
	if err != nil {
		return Sample{}, err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	values := map[Metric]float64{}
	if err := j.measurePages(ctx, server, values); err != nil {
		return Sample{}, err
	}

	var deliveredCount atomic.Int64
	refills := make(chan struct{}, readyCount/refillCount)
	for range cap(refills) {
		refills <- struct{}{}
	}
	err = runWithConsumer(ctx, s, func([]byte) {
		if deliveredCount.Add(1)%refillCount == 0 {
			refills <- struct{}{}
		}
	}, func(ctx context.Context) error {
		ctx, stop := context.WithCancelCause(ctx)
		var producer errgroup.Group
		producer.Go(func() error {
			stop(j.refillQueue(ctx, s, refills))
			return nil
		})
		err := j.compareDeliveryRates(ctx, server, &deliveredCount, values)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		stop(nil)
		return errors.Join(err, producer.Wait())
	})
	return Sample{Values: values}, err
}

func (j Job) refillQueue(ctx context.Context, s subject.Subject, refills <-chan struct{}) error {
	for msgs := newMessages(refillCount, j.Body); ; {
		select {
		case <-refills:
			if err := s.Schedule(ctx, msgs); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// compareDeliveryRates runs phases in the order closed, open, open, closed, which cancels a linear drift.
func (j Job) compareDeliveryRates(ctx context.Context, server *subject.Server, deliveredCount *atomic.Int64, values map[Metric]float64) error {
	j.Server.PID = server.PID()
	length := min(phaseLength, j.Duration/4)
	if err := sleep(ctx, length); err != nil { // warms the consumer up, and lets the server's cache expire
		return err
	}
	counts, durations := map[Metric]float64{}, map[Metric]time.Duration{}
	start := j.readUsage()
	for phase := range 4 * int(j.Duration/(4*length)) {
		metric, phaseStart, countBefore := ReceiveRate, time.Now(), deliveredCount.Load()
		group, ctx := errgroup.WithContext(ctx)
		if phase%4 == 1 || phase%4 == 2 {
			metric = DashboardRate
			group.Go(func() error { return pollDashboard(ctx, server, length) })
		}
		if err := errors.Join(sleep(ctx, length), group.Wait()); err != nil {
			return err
		}
		counts[metric] += float64(deliveredCount.Load() - countBefore)
		durations[metric] += time.Since(phaseStart)
	}
	for metric, count := range counts {
		values[metric] = count / durations[metric].Seconds()
	}
	values[DashboardCPU] = 100 * float64(j.readUsage().server-start.server) / float64(durations[DashboardRate])
	return nil
}

// pollDashboard sends one phase's requests of all the dashboard's views, although a page shows only one.
func pollDashboard(ctx context.Context, server *subject.Server, length time.Duration) error {
	paths := []string{queuesPath, histogramPath, reasonsPath, listPath}
	for remaining := length; ; remaining, paths = remaining-countsInterval, paths[:1] {
		for _, path := range paths {
			if _, err := server.SendRequest(ctx, http.MethodGet, path, nil); err != nil {
				return err
			}
		}
		if remaining <= countsInterval {
			return nil
		}
		if err := sleep(ctx, countsInterval); err != nil {
			return err
		}
	}
}

// runConcurrently calls f with each index below count, on as many goroutines as there are producers.
func runConcurrently(ctx context.Context, count int, f func(ctx context.Context, index int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(producers)
	for index := range count {
		group.Go(func() error { return f(ctx, index) })
	}
	return group.Wait()
}
