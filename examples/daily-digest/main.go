// Daily-digest runs three replicas that all register one schedule, and prints which of them sends each digest.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/memory"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

const dailyExpression = "CRON_TZ=Asia/Shanghai 0 9 * * *"

func main() {
	url := flag.String("url", "memory://", "a queue that nothing else uses, such as amqp://guest:guest@localhost/?queue=daily-digest")
	expression := flag.String("cron", "@every 2s", "the schedule; a daily one is '"+dailyExpression+"'")
	duration := flag.Duration("duration", 7*time.Second, "how long the replicas run")
	flag.Parse()
	if err := run(*url, *expression, *duration); err != nil {
		log.Fatal(err)
	}
}

func run(url, expression string, duration time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	replicas, ctx := errgroup.WithContext(ctx)
	for number := 1; number <= 3; number++ {
		replicas.Go(func() error {
			q, err := delayq.Open(ctx, url)
			if err != nil {
				return err
			}
			defer q.Close()
			r := &replica{queue: q, send: func(_ context.Context, _ delayq.ID, due time.Time) error {
				fmt.Printf("replica %d sent the digest of %s\n", number, due.Format(time.DateTime))
				return nil
			}}
			if err := r.registerDigest(ctx, expression); err != nil {
				return err
			}
			return r.newWorker().Run(ctx, q)
		})
	}
	return replicas.Wait()
}
