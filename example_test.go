package delayq_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/memory"
)

// checkError is a placeholder for the error handling of a real program.
func checkError(err error) {
	if err != nil {
		panic(err)
	}
}

func openOnMockClock() (delayq.Delayer, *clock.Mock) {
	clk := clock.NewMock()
	q, err := delayq.Open(context.Background(), "memory://", delayq.WithClock(clk))
	checkError(err)
	return q, clk
}

func Example() {
	ctx := context.Background()
	q, err := delayq.Open(ctx, "memory://") // or "amqp://user:pass@host/?queue=orders"
	checkError(err)
	defer q.Close()

	checkError(q.Schedule(ctx, delayq.Message{After: 10 * time.Millisecond, Body: []byte("hello")}))

	d, err := q.Receive(ctx) // blocks until it is due
	checkError(err)
	fmt.Printf("%s\n", d.Body)
	checkError(d.Ack(ctx))
	// Output: hello
}

func ExampleWithClock() {
	ctx := context.Background()
	clk := clock.NewMock()
	q, err := delayq.Open(ctx, "memory://", delayq.WithClock(clk))
	checkError(err)
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{After: 24 * time.Hour, Body: []byte("a day later")}))

	clk.Add(24*time.Hour - time.Nanosecond)
	_, err = q.TryReceive(ctx)
	fmt.Println(errors.Is(err, delayq.ErrEmpty))

	clk.Add(time.Nanosecond)
	d, err := q.TryReceive(ctx)
	checkError(err)
	fmt.Printf("%s\n", d.Body)
	// Output:
	// true
	// a day later
}

func ExampleDelayer_batch() {
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()

	checkError(q.Schedule(ctx,
		delayq.Message{After: time.Hour, Body: []byte("third")},
		delayq.Message{After: time.Second, Body: []byte("first")},
		delayq.Message{At: clk.Now().Add(time.Second), Body: []byte("second")},
	))

	clk.Add(time.Hour)
	for range 3 {
		d, err := q.Receive(ctx)
		checkError(err)
		fmt.Printf("%s\n", d.Body)
		checkError(d.Ack(ctx))
	}
	// Output:
	// first
	// second
	// third
}

func ExampleDelayer_keys() {
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()

	checkError(q.Schedule(ctx,
		delayq.Message{Key: "order-1", After: 30 * time.Minute},
		delayq.Message{Key: "order-2", After: 30 * time.Minute},
	))
	checkError(q.Cancel(ctx, "order-1"))
	checkError(q.Schedule(ctx, delayq.Message{Key: "order-2", After: time.Hour})) // replaces

	start := clk.Now()
	clk.Add(time.Hour)
	d, err := q.Receive(ctx)
	checkError(err)
	fmt.Println(d.Key, "after", d.Due.Sub(start))
	_, err = q.TryReceive(ctx)
	fmt.Println(err)
	// Output:
	// order-2 after 1h0m0s
	// delayq: nothing is due
}

func ExampleDelivery_Retry() {
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{}))

	first, err := q.Receive(ctx)
	checkError(err)
	checkError(first.Retry(ctx, time.Minute))

	clk.Add(time.Minute)
	second, err := q.Receive(ctx)
	checkError(err)
	fmt.Println("attempt", second.Attempt, "same ID:", second.ID == first.ID)
	// Output: attempt 2 same ID: true
}

func ExampleDelivery_DeadLetter() {
	ctx := context.Background()
	q, _ := openOnMockClock()
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{Body: []byte("invoice 7")}))

	d, err := q.Receive(ctx)
	checkError(err)
	checkError(d.DeadLetter(ctx, "no such customer"))

	dead, err := q.Dead().Receive(ctx)
	checkError(err)
	fmt.Printf("%s: %s\n", dead.Body, dead.Reason)
	checkError(dead.Retry(ctx, 0)) // redrive

	d, err = q.Receive(ctx)
	checkError(err)
	fmt.Printf("%s: attempt %d\n", d.Body, d.Attempt)
	// Output:
	// invoice 7: no such customer
	// invoice 7: attempt 1
}

func ExampleStats() {
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{}, delayq.Message{}, delayq.Message{After: time.Hour}))
	_, err := q.Receive(ctx)
	checkError(err)

	clk.Add(time.Minute)
	stats, err := q.Stats(ctx)
	checkError(err)
	fmt.Println("waiting", stats.Waiting, "ready", stats.Ready, "in flight", stats.InFlight, "dead", stats.Dead)
	fmt.Println("consumers", stats.Consumers, "overdue by", clk.Since(stats.OldestOverdue))
	// Output:
	// waiting 1 ready 1 in flight 1 dead 0
	// consumers 1 overdue by 1m0s
}

func ExampleWorker_Run() {
	ctx, stop := context.WithCancel(context.Background()) // in a service, signal.NotifyContext
	defer stop()
	q, err := delayq.Open(ctx, "memory://")
	checkError(err)
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{After: time.Millisecond, Body: []byte("hello")}))

	w := delayq.Worker{
		Concurrency: 16,
		Handler: func(_ context.Context, j delayq.Job) error {
			fmt.Printf("%s\n", j.Body)
			stop()
			return nil
		},
	}
	fmt.Println(w.Run(ctx, q))
	// Output:
	// hello
	// <nil>
}

func ExampleWorker_RunDue() {
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{}))

	w := delayq.Worker{
		Handler: func(_ context.Context, j delayq.Job) error {
			switch j.Attempt {
			case 1:
				return errors.New("timed out")
			case 2:
				return delayq.RetryAfter(errors.New("rate limited"), time.Hour)
			default:
				return delayq.Permanent(errors.New("account closed"))
			}
		},
		Backoff: delayq.ExponentialBackoff(time.Second, time.Minute),
		OnError: func(j delayq.Job, err error) { fmt.Printf("attempt %d: %v\n", j.Attempt, err) },
		Logger:  slog.New(slog.DiscardHandler),
	}
	for range 4 {
		n, err := w.RunDue(ctx, q)
		checkError(err)
		fmt.Println("handled", n)
		clk.Add(time.Hour)
	}
	// Output:
	// attempt 1: timed out
	// handled 1
	// attempt 2: rate limited
	// handled 1
	// attempt 3: account closed
	// handled 1
	// handled 0
}

func ExampleHandleJSON() {
	type reminder struct{ To, Text string }
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()

	checkError(delayq.ScheduleJSON(ctx, q, delayq.Message{After: time.Hour}, reminder{"room-4", "stand-up"}))

	clk.Add(time.Hour)
	w := delayq.Worker{Handler: delayq.HandleJSON(func(_ context.Context, _ delayq.Job, r reminder) error {
		fmt.Printf("%s: %s\n", r.To, r.Text)
		return nil
	})}
	_, err := w.RunDue(ctx, q)
	checkError(err)
	// Output: room-4: stand-up
}
