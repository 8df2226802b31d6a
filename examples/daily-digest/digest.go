package main

import (
	"context"
	"time"

	"github.com/delayq/delayq"
)

// replica is one instance of a service that sends a digest. All replicas run the same code.
type replica struct {
	queue delayq.Delayer
	// send may be called again for one digest, as after a crash. id is then the same.
	send func(ctx context.Context, id delayq.ID, due time.Time) error
}

// registerDigest is called by every replica at start-up. If the schedule exists, it keeps its due time.
func (r *replica) registerDigest(ctx context.Context, expression string) error {
	return r.queue.Schedule(ctx, delayq.Message{Key: "digest", Cron: expression})
}

func (r *replica) newWorker() delayq.Worker {
	return delayq.Worker{Handler: func(ctx context.Context, job delayq.Job) error { return r.send(ctx, job.ID, job.Due) }}
}
