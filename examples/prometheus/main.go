// Prometheus runs a queue with a little traffic, and serves its metrics on
// /metrics and its health on /readyz until it is interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/memory"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

func main() {
	url := flag.String("url", "memory://", "the queue, such as amqp://guest:guest@localhost/?queue=ticks")
	addr := flag.String("listen", "127.0.0.1:9464", "where to serve /metrics and /readyz")
	flag.Parse()
	if err := run(*url, *addr); err != nil {
		log.Fatal(err)
	}
}

func run(url, addr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	unwrapped, err := delayq.Open(ctx, url)
	if err != nil {
		return err
	}
	defer unwrapped.Close()
	q, routes, err := instrumentQueue(unwrapped)
	if err != nil {
		return err
	}
	if err := q.Schedule(ctx, nextTick); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	log.Printf("see http://%s/metrics and http://%[1]s/readyz", listener.Addr())

	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		defer server.Close()
		return newTickWorker(q).Run(ctx, q)
	})
	return group.Wait()
}
