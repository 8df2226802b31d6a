package measure

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/bench/internal/subject"
)

// measureRecurring times the first occurrence of Count schedules with the interval Duration. Their
// instants are spread evenly over the whole seconds of one interval, which starts after Min.
func (j Job) measureRecurring(ctx context.Context, s subject.Subject) (Sample, error) {
	log := &deliveryLog{entries: make([]logEntry, j.Count)}
	start := time.Now().Add(j.Min).Truncate(time.Second)
	if err := j.registerSchedules(ctx, s, start, log); err != nil {
		return Sample{}, err
	}
	if elapsed := time.Since(start); elapsed > 0 {
		return Sample{}, fmt.Errorf("registering %d schedules took %v more than the limit of %v", j.Count, elapsed, j.Min)
	}
	err := runWithConsumer(ctx, s, func(body []byte) { log.recordArrival(readSerial(body), time.Since(start)) }, func(ctx context.Context) error {
		for {
			now := time.Since(start)
			if log.getProgress(now, maxP99Lateness).missing == 0 || now > j.Duration+lossTimeout {
				return nil
			}
			if err := sleep(ctx, 100*time.Millisecond); err != nil {
				return err
			}
		}
	})
	return log.computeSample(time.Since(start)), err
}

// registerSchedules uses a handle whose clock it sets to one interval before each instant.
func (j Job) registerSchedules(ctx context.Context, s subject.Subject, start time.Time, log *deliveryLog) (err error) {
	shared, err := j.newChildJob(s, Recurring)
	if err != nil {
		return err
	}
	clk := clock.NewMock()
	q, err := delayq.Open(ctx, shared.Server.Addr, delayq.WithClock(clk))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, q.Close()) }()
	secondCount := int(j.Duration / time.Second)
	for second := range secondCount {
		first, due := second*j.Count/secondCount, time.Duration(second)*time.Second
		msgs := newMessages((second+1)*j.Count/secondCount-first, j.Body)
		for i := range msgs {
			writeSerial(msgs[i].Body, first+i)
			msgs[i].Key, msgs[i].Cron, log.entries[first+i].due = strconv.Itoa(first+i), "@every "+j.Duration.String(), due
		}
		clk.Set(start.Add(due - j.Duration))
		if err := q.Schedule(ctx, msgs...); err != nil {
			return err
		}
	}
	return nil
}
