// Scheduled-push schedules two notifications, edits one, cancels the other, and sends the first early.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/memory"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

func main() {
	url := flag.String("url", "memory://", "a queue that nothing else uses, such as amqp://guest:guest@localhost/?queue=scheduled-push")
	flag.Parse()
	if err := run(context.Background(), *url); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string) error {
	q, err := delayq.Open(ctx, url)
	if err != nil {
		return err
	}
	defer q.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	scheduler := &pushScheduler{queue: q, send: func(_ context.Context, _ delayq.ID, text string) error {
		fmt.Println("sent:", text)
		stop()
		return nil
	}}

	due := time.Now().Add(time.Hour)
	for _, p := range []push{
		{ID: "rumour", At: due, Text: "A rumour"},
		{ID: "sale", At: due, Text: "The sail starts now"},
		{ID: "sale", At: due.Add(time.Minute), Text: "The sale starts now"},
	} {
		if err := scheduler.savePush(ctx, p); err != nil {
			return err
		}
		fmt.Printf("saved %s: %s\n", p.ID, p.Text)
	}
	if err := scheduler.cancelPush(ctx, "rumour"); err != nil {
		return err
	}
	fmt.Println("cancelled rumour")

	page, _, err := scheduler.listPushes(ctx, "", 20)
	if err != nil {
		return err
	}
	for _, p := range page {
		fmt.Printf("pending %s at %s: %s\n", p.ID, p.At.Local().Format(time.TimeOnly), p.Text)
	}
	if err := scheduler.reschedulePush(ctx, "sale", time.Now().Add(2*time.Second)); err != nil {
		return err
	}
	fmt.Println("rescheduled sale to 2 seconds from now")
	return scheduler.newWorker().Run(ctx, q)
}
