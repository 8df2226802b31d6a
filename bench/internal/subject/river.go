package subject

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/delayq/delayq"
)

// riverPeer is River on its SQLite driver. It fetches and completes jobs in batches.
type riverPeer struct {
	*peerDatabase
	client *river.Client[*sql.Tx]
	// handle is set before the client starts.
	handle func([]byte)
}

// riverLogger replaces the default, which writes to the standard output that carries a run's result.
var riverLogger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

type riverArgs struct {
	Body []byte `json:"body"`
}

func (riverArgs) Kind() string { return "bench" }

func openRiver(ctx context.Context, _ string) (Subject, error) {
	p, err := openPeerDatabase()
	if err != nil {
		return nil, err
	}
	r, driver, workers := &riverPeer{peerDatabase: p}, riversqlite.New(p.db), river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
		r.handle(job.Args.Body)
		return nil
	}))
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: riverLogger})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err == nil {
		r.client, err = river.NewClient(driver, &river.Config{
			Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: fileConcurrency}},
			Workers: workers, FetchCooldown: filePollInterval, FetchPollInterval: filePollInterval, Logger: riverLogger,
		})
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return r, nil
}

func (r *riverPeer) Schedule(ctx context.Context, msgs []delayq.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	jobs := make([]river.InsertManyParams, len(msgs))
	for i := range msgs {
		if jobs[i].Args = (riverArgs{msgs[i].Body}); getDelay(&msgs[i]) > 0 {
			jobs[i].InsertOpts = &river.InsertOpts{ScheduledAt: getPeerDueTime(&msgs[i])}
		}
	}
	// The driver would watch a context that can end during each statement.
	_, err := r.client.InsertManyFast(context.WithoutCancel(ctx), jobs)
	return err
}

// Consume returns once River has stored the result of every job.
func (r *riverPeer) Consume(ctx context.Context, handle func([]byte)) error {
	r.handle = handle
	if err := r.client.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	<-ctx.Done()
	return r.client.Stop(context.WithoutCancel(ctx))
}
