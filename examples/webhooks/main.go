// Webhooks posts two types of webhook to a local server. Those to a partner are limited to two a
// second, and the one to a customer, which is scheduled last, does not wait for them.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/memory"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

func main() {
	url := flag.String("url", "memory://", "a queue that nothing else uses, such as amqp://guest:guest@localhost/?queue=webhooks")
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
	types := []string{partnerWebhook, partnerWebhook, partnerWebhook, partnerWebhook, customerWebhook}
	var receivedCount atomic.Int64
	start := time.Now()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		event, _ := io.ReadAll(r.Body)
		fmt.Printf("%.1f s: %s\n", time.Since(start).Seconds(), event)
		if receivedCount.Add(1) == int64(len(types)) {
			stop()
		}
	}))
	defer server.Close()

	for i, messageType := range types {
		w := webhook{URL: server.URL, Event: fmt.Sprint(messageType, " ", i+1)}
		if err := delayq.ScheduleJSON(ctx, q, delayq.Message{Type: messageType}, w); err != nil {
			return err
		}
	}
	return newWebhookWorker(server.Client(), rate.NewLimiter(2, 1)).Run(ctx, q)
}
