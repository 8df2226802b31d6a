package subject

import (
	"context"
	"errors"
	"strings"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	_ "github.com/delayq/delayq/memory" // memory://
	_ "github.com/delayq/delayq/plugin" // amqp+plugin://
	_ "github.com/delayq/delayq/rabbit" // amqp://
)

// backend is delayq with default settings, used through its public interface.
type backend struct {
	suffix string // of the URL's scheme
	params string // appended to the query of a broker URL
	// concurrency is that of the Worker that consumes. If it is 0, a bare loop does.
	concurrency int
	usesMux     bool // the Worker's handler is a Mux with a few routes

	url           string
	queue         delayq.Delayer
	removeStorage func() error // nil if the subject has created nothing
}

func (b backend) open(ctx context.Context, addr string) (Subject, error) {
	b.url = "memory://"
	var opts []delayq.Option
	if addr != "" {
		administrator, err := admin.New(strings.Replace(addr, "://", b.suffix+"://", 1))
		if err != nil {
			return nil, err
		}
		private := administrator.NewTemporaryQueue("bench")
		opts, b.url = append(opts, private.WithTracking()), private.URL+b.params
		b.removeStorage = func() error {
			ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
			defer cancel()
			return private.Remove(ctx)
		}
	}
	return b.openQueue(ctx, opts...)
}

func (b backend) openQueue(ctx context.Context, opts ...delayq.Option) (_ Subject, err error) {
	if b.queue, err = delayq.Open(ctx, b.url, opts...); err != nil {
		return nil, errors.Join(err, b.deleteStorage())
	}
	return &b, nil
}

func (b *backend) GetURL() string { return b.url }

func (b *backend) Schedule(ctx context.Context, msgs []delayq.Message) error {
	if len(msgs) == 1 {
		// Pass a single argument as callers do, which allocates a slice.
		return b.queue.Schedule(ctx, msgs[0])
	}
	return b.queue.Schedule(ctx, msgs...)
}

func (b *backend) Cancel(ctx context.Context, keys []string) error {
	if len(keys) == 1 {
		return b.queue.Cancel(ctx, keys[0])
	}
	return b.queue.Cancel(ctx, keys...)
}

func (b *backend) Stats(ctx context.Context) (delayq.Stats, error) { return b.queue.Stats(ctx) }

func (b *backend) Consume(ctx context.Context, handle func([]byte)) error {
	if b.concurrency > 0 {
		handler := func(_ context.Context, j delayq.Job) error {
			handle(j.Body)
			return nil
		}
		if b.usesMux {
			mux := delayq.NewMux()
			for _, jobType := range []string{"email", "webhook", "digest", ""} {
				mux.Handle(jobType, handler)
			}
			handler = mux.HandleJob
		}
		return delayq.Worker{Concurrency: b.concurrency, Handler: handler}.Run(ctx, b.queue)
	}
	for {
		d, err := b.queue.Receive(ctx)
		if err != nil {
			return err
		}
		handle(d.Body)
		if err := d.Ack(ctx); err != nil {
			return err
		}
	}
}

func (b *backend) Close() error { return errors.Join(b.queue.Close(), b.deleteStorage()) }

func (b *backend) deleteStorage() error {
	if b.removeStorage == nil {
		return nil
	}
	return b.removeStorage()
}
