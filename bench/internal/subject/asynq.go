package subject

import (
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"

	"github.com/delayq/delayq"
)

// asynqPollInterval replaces asynq's default intervals of 1 s and 5 s, which would be
// most of its lateness.
const asynqPollInterval = 20 * time.Millisecond

// asynqPeer keeps waiting tasks in a Redis sorted set.
type asynqPeer struct {
	unsupportedMethods
	redis  asynq.RedisClientOpt
	queue  string
	client *asynq.Client
}

func openAsynq(_ context.Context, addr string) (Subject, error) {
	redis := asynq.RedisClientOpt{Addr: addr, PoolSize: 128}
	return &asynqPeer{redis: redis, queue: newUniqueName(), client: asynq.NewClient(redis)}, nil
}

func (a *asynqPeer) Schedule(ctx context.Context, msgs []delayq.Message) error {
	for i := range msgs {
		// asynq drops the fraction of a second, which would make a task early.
		due := msgs[i].Due(time.Now()).Add(time.Second - 1).Truncate(time.Second)
		task := asynq.NewTask("bench", msgs[i].Body)
		if _, err := a.client.EnqueueContext(ctx, task, asynq.Queue(a.queue), asynq.ProcessAt(due)); err != nil {
			return err
		}
	}
	return nil
}

func (a *asynqPeer) Consume(ctx context.Context, handle func([]byte)) error {
	server := asynq.NewServer(a.redis, asynq.Config{
		Queues:                   map[string]int{a.queue: 1},
		Concurrency:              64,
		TaskCheckInterval:        asynqPollInterval,
		DelayedTaskCheckInterval: asynqPollInterval,
		LogLevel:                 asynq.ErrorLevel,
	})
	err := server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		handle(task.Payload())
		return nil
	}))
	if err != nil {
		return err
	}
	<-ctx.Done()
	server.Shutdown()
	return nil
}

func (a *asynqPeer) Close() error {
	inspector := asynq.NewInspector(a.redis)
	return errors.Join(a.client.Close(), inspector.DeleteQueue(a.queue, true), inspector.Close())
}
