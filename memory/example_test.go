package memory_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/memory"
)

// With a mock clock, a test of a half-hour delay needs no sleep.
func Example() {
	ctx, clk := context.Background(), clock.NewMock()
	q, err := memory.New(memory.Config{}, delayq.WithClock(clk))
	if err != nil {
		log.Fatal(err)
	}
	if err := q.Schedule(ctx, delayq.Message{After: 30 * time.Minute, Body: []byte("order 42 is unpaid")}); err != nil {
		log.Fatal(err)
	}

	clk.Add(30*time.Minute - time.Nanosecond)
	_, err = q.TryReceive(ctx)
	fmt.Println(err)

	clk.Add(time.Nanosecond)
	d, err := q.TryReceive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(d.Body))
	fmt.Println(d.Ack(ctx), q.Close())
	// Output:
	// delayq: nothing is due
	// order 42 is unpaid
	// <nil> <nil>
}
