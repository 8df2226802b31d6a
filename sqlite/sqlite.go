// Package sqlite is the backend that stores a queue in a SQLite file, and needs no broker
// and no cgo. Import it for sqlite: URLs.
//
// A nil result means that the change is synced to disk. Any number of queues, and of processes
// on one host, can share a file, and the file can be the application's own database.
package sqlite

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/param"
	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
)

// Match these with [errors.Is].
var (
	// ErrLocked means that another connection held the write lock until Config.LockTimeout or the call's
	// deadline, or that it has committed since the caller's deferred transaction first read.
	ErrLocked = database.ErrLocked
	// ErrNoQueue means that Config.MustExist is set and the queue does not exist, or that it was destroyed.
	ErrNoQueue = store.ErrNoQueue
)

// Config describes one handle. Only Path is required.
type Config struct {
	// Path is the database file, which is created if it does not exist. Its directory must exist.
	Path string
	// Queue names the queue (queue=). The default is "default".
	Queue string
	// AckTimeout is how long a delivery may stay unsettled (ack_timeout=). The default is 15 minutes.
	AckTimeout time.Duration
	// LockTimeout is how long a call waits for another connection's write transaction
	// (lock_timeout=). The default is 5 seconds.
	LockTimeout time.Duration
	// MustExist makes Open fail, and create nothing, unless the queue exists (declare=false).
	MustExist bool
}

// Queue is a handle that can also change the queue within the caller's transaction.
type Queue struct {
	delayq.Delayer
	handle *handle
}

func init() {
	delayq.Register("sqlite", func(ctx context.Context, u *url.URL, opts ...delayq.Option) (delayq.Delayer, error) {
		cfg, err := parseURL(u)
		if err != nil {
			return nil, err
		}
		q, err := Open(ctx, cfg, opts...)
		if err != nil {
			return nil, err
		}
		return q, nil
	})
}

// ParseURL returns the settings of sqlite:///absolute/path.db or sqlite:relative/path.db.
func ParseURL(rawURL string) (Config, error) {
	u, err := delayq.ParseURL(rawURL)
	if err != nil {
		return Config{}, err
	}
	return parseURL(u)
}

func parseURL(u *url.URL) (Config, error) {
	relativePath, err := url.PathUnescape(u.Opaque)
	cfg := Config{Path: cmp.Or(relativePath, u.Path)}
	if u.Scheme != "sqlite" || err != nil || u.Host != "" || u.User != nil || cfg.Path == "" {
		return cfg, fmt.Errorf("%w: expected sqlite:///absolute/path.db or sqlite:relative/path.db, with any %% written as %%25", delayq.ErrInvalid)
	}
	var common driver.CommonConfig
	declare, setters := true, common.NewSetters()
	delete(setters, "max_bytes")
	setters["lock_timeout"] = param.NewSetter(&cfg.LockTimeout, param.ParseDuration)
	setters["declare"] = param.NewSetter(&declare, param.ParseBool)
	err = param.ParseQuery(u, setters)
	cfg.Queue, cfg.AckTimeout, cfg.MustExist = common.Queue, common.AckTimeout, !declare
	return cfg, err
}

// Open opens the queue, and creates the file, the tables and the queue as needed. It switches
// the file to write-ahead logging. ctx applies only to this call.
func Open(ctx context.Context, cfg Config, opts ...delayq.Option) (*Queue, error) {
	common, err := driver.CommonConfig{Queue: cfg.Queue, AckTimeout: cfg.AckTimeout}.Resolve(driver.CommonConfig{Queue: "default"})
	switch {
	case err != nil:
		return nil, err
	case cfg.Path == "" || cfg.Path == ":memory:" || strings.ContainsRune(cfg.Path, 0):
		return nil, fmt.Errorf("%w: Config.Path is %q: expected a file, or use the memory backend", delayq.ErrInvalid, cfg.Path)
	case cfg.LockTimeout < 0:
		return nil, fmt.Errorf("%w: Config.LockTimeout of %v is negative", delayq.ErrInvalid, cfg.LockTimeout)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	cfg.Queue, cfg.AckTimeout, cfg.LockTimeout = common.Queue, common.AckTimeout, cmp.Or(cfg.LockTimeout, database.DefaultLockTimeout)
	options := delayq.NewOptions(opts...)
	h, err := openHandle(ctx, cfg, options)
	if err != nil {
		return nil, err
	}
	return &Queue{Delayer: driver.NewDelayer(h, options.Clock), handle: h}, nil
}
