package delayq_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/delayq/delayq"
)

func ExampleDelayer_getMessage() {
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{Key: "order-42", After: 30 * time.Minute}))

	clk.Add(10 * time.Minute)
	info, err := q.GetMessage(ctx, "order-42")
	checkError(err)
	fmt.Println(info.State, "for", clk.Until(info.Due))

	_, err = q.GetMessage(ctx, "order-43")
	fmt.Println(errors.Is(err, delayq.ErrNotFound))
	// Output:
	// waiting for 20m0s
	// true
}

func ExampleDelayer_listMessages() {
	ctx := context.Background()
	q, _ := openOnMockClock()
	defer q.Close()
	checkError(q.Schedule(ctx,
		delayq.Message{Key: "push-sale", After: 2 * time.Hour},
		delayq.Message{Key: "order-42", After: time.Minute},
		delayq.Message{Key: "push-news", After: time.Hour}))

	filter := delayq.Filter{KeyPrefix: "push-"}
	for info, err := range q.ListMessages(ctx, filter) {
		checkError(err)
		fmt.Println("first page:", info.Key)
		filter.Cursor = info.Cursor // any handle can continue from it
		break
	}
	for info, err := range q.ListMessages(ctx, filter) {
		checkError(err)
		fmt.Println("second page:", info.Key)
	}
	// Output:
	// first page: push-news
	// second page: push-sale
}

func ExampleDelayer_rescheduleMessage() {
	ctx := context.Background()
	q, _ := openOnMockClock()
	defer q.Close()
	checkError(q.Schedule(ctx, delayq.Message{Key: "report", After: 24 * time.Hour, Body: []byte("weekly")}))

	checkError(q.RescheduleMessage(ctx, "report", time.Time{})) // the zero time means now
	d, err := q.TryReceive(ctx)
	checkError(err)
	fmt.Printf("%s\n", d.Body)
	checkError(d.Ack(ctx))

	fmt.Println(q.RescheduleMessage(ctx, "report", time.Time{}))
	// Output:
	// weekly
	// delayq: the key has no live message
}

func ExampleMessage_ifAbsent() {
	ctx := context.Background()
	q, clk := openOnMockClock()
	defer q.Close()

	// The first event schedules the digest, and later ones do not postpone it.
	for range 3 {
		checkError(q.Schedule(ctx, delayq.Message{Key: "digest", After: time.Hour, IfAbsent: true}))
		clk.Add(15 * time.Minute)
	}
	info, err := q.GetMessage(ctx, "digest")
	checkError(err)
	fmt.Println(clk.Until(info.Due))
	// Output: 15m0s
}

// openWithDeadLetters returns a queue that has one dead letter for each reason.
func openWithDeadLetters(ctx context.Context, reasons ...string) delayq.Delayer {
	q, _ := openOnMockClock()
	for _, reason := range reasons {
		checkError(q.Schedule(ctx, delayq.Message{}))
		d, err := q.Receive(ctx)
		checkError(err)
		checkError(d.DeadLetter(ctx, reason))
	}
	return q
}

func ExampleRedriveDeadLetters() {
	ctx := context.Background()
	q := openWithDeadLetters(ctx, "503", "404", "503")
	defer q.Close()

	count, err := delayq.RedriveDeadLetters(ctx, q, func(m delayq.MessageInfo) bool { return m.Reason == "503" })
	checkError(err)
	fmt.Println("redriven:", count)
	for m, err := range q.ListMessages(ctx, delayq.Filter{State: delayq.StateDead}) {
		checkError(err)
		fmt.Println("still dead:", m.Reason)
	}
	// Output:
	// redriven: 2
	// still dead: 404
}

func ExamplePurgeDeadLetters() {
	ctx := context.Background()
	q := openWithDeadLetters(ctx, "503", "404")
	defer q.Close()

	count, err := delayq.PurgeDeadLetters(ctx, q, nil) // nil selects all
	checkError(err)
	fmt.Println("purged:", count)
	// Output: purged: 2
}
