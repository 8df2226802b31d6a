// Package memory is the in-process backend, for memory:// URLs.
//
// It starts no goroutine: each call reads the clock and applies the state changes that are
// due. A test that advances a mock clock can therefore receive immediately.
package memory

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/clocks"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/param"
)

// DefaultMaxBytes is the queue size above which Schedule returns [delayq.ErrFull].
const DefaultMaxBytes = 2 << 30

// Config describes one handle. The zero value is a private queue with the defaults.
type Config struct {
	// Queue is the queue's name. Open handles with the same name share one queue, whose
	// messages are deleted when the last handle closes. Empty means a private queue.
	Queue string
	// AckTimeout is how long this handle's deliveries may stay unsettled. Zero
	// means [delayq.DefaultAckTimeout].
	AckTimeout time.Duration
	// MaxBytes is the queue size limit for this handle's Schedule calls. A message's size is
	// its key, headers and body plus 64 bytes. Zero means [DefaultMaxBytes].
	MaxBytes int64
}

func init() { delayq.Register("memory", openURL) }

func openURL(_ context.Context, u *url.URL, opts ...delayq.Option) (delayq.Delayer, error) {
	if u.User != nil || u.Host != "" || u.Path != "" && u.Path != "/" {
		return nil, fmt.Errorf("%w: a memory URL has no user, host or path: name a queue with memory://?queue=NAME", delayq.ErrInvalid)
	}
	var config driver.CommonConfig
	if err := param.ParseQuery(u, config.NewSetters()); err != nil {
		return nil, err
	}
	return New(Config(config), opts...)
}

// registry maps names to open queues. Its lock is acquired before any queue's lock.
var registry = struct {
	sync.Mutex
	queues map[string]*queue
}{queues: map[string]*queue{}}

// New returns a handle on a memory queue. A shared queue uses the clock of its first
// handle; passing a different clock later returns [delayq.ErrInvalid].
func New(cfg Config, opts ...delayq.Option) (delayq.Delayer, error) {
	config, err := driver.CommonConfig(cfg).Resolve(driver.CommonConfig{MaxBytes: DefaultMaxBytes})
	if err != nil {
		return nil, err
	}
	clk := delayq.NewOptions(opts...).Clock
	// Times are stored as Unix nanoseconds.
	if year := clk.Now().Year(); year < 1700 || year > 2250 {
		return nil, fmt.Errorf("%w: the clock is in the year %d, outside 1700 to 2250", delayq.ErrInvalid, year)
	}

	registry.Lock()
	defer registry.Unlock()
	q := registry.queues[cfg.Queue]
	switch {
	case q == nil:
		q = newQueue(clk)
		if cfg.Queue != "" {
			registry.queues[cfg.Queue] = q
		}
	case !clocks.IsReal(clk) && !clocks.AreSame(clk, q.clock):
		return nil, fmt.Errorf("%w: queue %q is already open with another clock", delayq.ErrInvalid, cfg.Queue)
	}

	h := &handle{queue: q, config: config}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.handles = append(q.handles, h)
	return driver.NewDelayer(h, q.clock), nil
}
