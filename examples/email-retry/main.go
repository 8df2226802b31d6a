// Email-retry sends an e-mail through a provider that fails three times. This
// demonstration first waits half a second where a service would wait a minute.
package main

import (
	"context"
	"errors"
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
	url := flag.String("url", "memory://", "a queue that nothing else uses, such as amqp://guest:guest@localhost/?queue=email-retry")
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

	if err := delayq.ScheduleJSON(ctx, q, delayq.Message{}, email{To: "user@example.com", Subject: "Your receipt"}); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	remainingFailures := 3
	sendWithFailures := func(_ context.Context, _ string, e email) error {
		if remainingFailures--; remainingFailures >= 0 {
			return errors.New("the provider is unavailable")
		}
		fmt.Printf("sent %q to %s\n", e.Subject, e.To)
		stop()
		return nil
	}
	return newMailWorker(sendWithFailures, 500*time.Millisecond).Run(ctx, q)
}
