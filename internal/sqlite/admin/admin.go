// Package admin provisions, destroys, diagnoses and migrates one queue of a SQLite file.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/internal/wait"
	"github.com/delayq/delayq/sqlite"
)

const (
	// destroyBatchSize bounds how long Destroy holds the write lock, which the file's other users need.
	destroyBatchSize = 2048
	// lockReleaseInterval is how long Destroy releases that lock after each batch.
	lockReleaseInterval = 2 * time.Millisecond
)

// ErrInUse means that an operation was refused because of the queue's messages or receivers.
var ErrInUse = errors.New("is in use")

// StepRunner runs one step of a long operation, for example under a timeout.
type StepRunner func(ctx context.Context, step func(context.Context) error) error

// Queue is a queue of a SQLite file. Neither has to exist.
type Queue struct {
	// Config has an absolute Path, a Queue and a LockTimeout.
	Config sqlite.Config

	url   *url.URL
	file  *database.File
	clock clock.Clock
	// id is set by resolveID and Provision.
	id store.QueueID
}

// New parses rawURL, and does not open the file. The caller must call Close.
func New(rawURL string, clk clock.Clock) (*Queue, error) {
	u, err := delayq.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	cfg, err := sqlite.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	// Open validates cfg before it checks its context, and opens nothing once that has ended.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if _, err := sqlite.Open(ended, cfg); !errors.Is(err, context.Canceled) {
		return nil, err
	}
	file, err := database.Acquire(cfg.Path)
	if err != nil {
		return nil, err
	}
	cfg.Path, cfg.Queue, cfg.LockTimeout = file.Path, cmp.Or(cfg.Queue, "default"), cmp.Or(cfg.LockTimeout, database.DefaultLockTimeout)
	return &Queue{Config: cfg, url: u, file: file, clock: clk}, nil
}

// Close closes the file.
func (q *Queue) Close() { q.file.Release() }

// String names the queue and its file.
func (q *Queue) String() string { return fmt.Sprintf("queue %q in %q", q.Config.Queue, q.Config.Path) }

// FormatURL returns q's URL with one parameter replaced.
func (q *Queue) FormatURL(parameter, value string) string {
	u := *q.url
	parameters := u.Query()
	parameters.Set(parameter, value)
	u.RawQuery = parameters.Encode()
	return u.String()
}

// Provision creates the file, the tables and the queue, as needed.
func (q *Queue) Provision(ctx context.Context) error {
	return q.runTransaction(ctx, func(t *store.Transaction) { q.id = t.CreateQueue(q.Config.Queue) })
}

// resolveID returns sqlite.ErrNoQueue if the file or the queue does not exist.
func (q *Queue) resolveID(ctx context.Context) (err error) {
	q.id, err = q.file.FindQueue(ctx, q.Config.Queue, q.Config.LockTimeout)
	return err
}

// refreshUsage is resolveID that also ends the sessions of crashed receivers.
func (q *Queue) refreshUsage(ctx context.Context) error {
	if err := q.resolveID(ctx); err != nil {
		return err
	}
	return database.RefreshQueue(ctx, q.changeQueue)
}

// runTransaction returns when the change is synced to disk. run may be called twice.
func (q *Queue) runTransaction(ctx context.Context, run func(*store.Transaction)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return q.file.Write(ctx, &database.Operation{LockTimeout: q.Config.LockTimeout, Run: run})
}

// changeQueue is runTransaction on the queue, whose ID must be resolved.
func (q *Queue) changeQueue(ctx context.Context, change func(queue *store.Queue, now int64)) error {
	return q.runTransaction(ctx, func(t *store.Transaction) {
		now := q.clock.Now().UnixNano()
		change(t.GetQueue(q.id, now), now)
	})
}

// Destroy deletes the queue's rows in batches, and returns the number of messages among them. Unless
// forced, it returns ErrInUse and deletes nothing if the queue has a message or a receiver.
func (q *Queue) Destroy(ctx context.Context, force bool, runStep StepRunner) (discardedCount int, err error) {
	if err := runStep(ctx, q.refreshUsage); err != nil {
		return 0, err
	}
	for {
		var deletedCount int
		var usage store.Usage
		if err := runStep(ctx, func(ctx context.Context) error {
			return q.runTransaction(ctx, func(t *store.Transaction) {
				queue := t.GetQueue(q.id, q.clock.Now().UnixNano())
				if !force {
					usage = queue.ReadUsage()
				}
				if usage == (store.Usage{}) {
					deletedCount = t.DestroyQueue(queue, destroyBatchSize)
				}
			})
		}); err != nil {
			return discardedCount, err
		}
		if usage != (store.Usage{}) {
			return 0, fmt.Errorf("%v %w (messages: %d, receivers: %d)", q, ErrInUse, usage.MessageCount, usage.ReceiverCount)
		}
		if discardedCount += deletedCount; deletedCount < destroyBatchSize {
			return discardedCount, nil
		}
		wait.Sleep(ctx, lockReleaseInterval)
	}
}
