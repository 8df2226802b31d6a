// Unpaid-order cancels an order that is not paid in time. This demonstration
// waits 2 seconds where a shop would wait 30 minutes.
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
	url := flag.String("url", "memory://", "a queue that nothing else uses, such as amqp://guest:guest@localhost/?queue=unpaid-order")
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
	shop := newShop(q, func(id string) {
		fmt.Println("order", id, "is cancelled: not paid in time")
		stop()
	})
	shop.paymentTimeout = 2 * time.Second

	for _, id := range []string{"41", "42"} {
		if err := shop.createOrder(ctx, id); err != nil {
			return err
		}
		fmt.Println("order", id, "is placed")
	}
	if err := shop.payOrder(ctx, "41"); err != nil {
		return err
	}
	fmt.Println("order 41 is paid")

	deadline, err := shop.getPaymentDeadline(ctx, "42")
	if err != nil {
		return err
	}
	extended := deadline.Add(time.Second)
	if err := shop.setPaymentDeadline(ctx, "42", extended); err != nil {
		return err
	}
	fmt.Println("order 42 is extended from", deadline.Local().Format(time.TimeOnly), "to", extended.Local().Format(time.TimeOnly))
	return shop.newWorker().Run(ctx, q)
}
