package delayq

import (
	"context"
	"log/slog"
	"net/url"
	"strings"
	"sync"

	"github.com/benbjohnson/clock"
)

// Open returns a handle on the queue that rawURL names. ctx applies only to this call. No
// error contains the URL's password.
func Open(ctx context.Context, rawURL string, opts ...Option) (Delayer, error) {
	u, err := ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	registry.Lock()
	open := registry.openers[u.Scheme]
	registry.Unlock()
	if open == nil {
		if pkg, ok := packageByScheme[u.Scheme]; ok {
			return nil, newInvalidError("%s:// needs its backend: import _ \"github.com/delayq/delayq/%s\"", u.Scheme, pkg)
		}
		return nil, newInvalidError("unknown URL scheme %q: use memory, sqlite, amqp, amqps, amqp+plugin or amqps+plugin", u.Scheme)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return open(ctx, u, opts...)
}

// ParseURL parses a queue URL. Its errors quote none of it, because a password
// with a reserved character is parsed as part of the other components.
func ParseURL(rawURL string) (*url.URL, error) {
	u, err := url.Parse(rawURL)
	switch {
	case err != nil:
		return nil, newInvalidError("malformed URL: check the host and port, and percent-encode the user name and password")
	case u.Scheme == "" || (u.Scheme != "sqlite" && !strings.HasPrefix(rawURL[len(u.Scheme):], "://")):
		return nil, newInvalidError("the URL has no scheme such as memory://, sqlite: or amqp://")
	case strings.Contains(rawURL, "#"):
		return nil, newInvalidError("the URL contains a #: write it as %%23")
	case u.Scheme != "sqlite" && strings.Contains(u.EscapedPath()+u.RawQuery, "@"):
		return nil, newInvalidError("the URL contains an @ after the host: write it as %%40, and percent-encode the password")
	}
	return u, nil
}

// Opener opens one backend's URLs.
type Opener func(ctx context.Context, u *url.URL, opts ...Option) (Delayer, error)

// Register makes a URL scheme known to Open. Backends call it from init. The
// last call for a scheme takes effect.
func Register(scheme string, open Opener) {
	registry.Lock()
	defer registry.Unlock()
	registry.openers[scheme] = open
}

var registry = struct {
	sync.Mutex
	openers map[string]Opener
}{openers: map[string]Opener{}}

var packageByScheme = map[string]string{
	"memory": "memory", "sqlite": "sqlite",
	"amqp": "rabbit", "amqps": "rabbit",
	"amqp+plugin": "plugin", "amqps+plugin": "plugin",
}

// Option sets a value that a URL cannot express.
type Option func(*Options)

// WithClock sets the clock that decides what is due. The default is real time.
// A real broker keeps real time, so a mock clock is for memory queues.
func WithClock(c clock.Clock) Option { return func(o *Options) { o.Clock = c } }

// WithLogger sets where connection changes are logged. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(o *Options) { o.Logger = l } }

// WithExtension passes a value to the backend, which finds it by its type. A backend
// wraps it in an option of its own, and ignores the values of other backends.
func WithExtension(value any) Option {
	return func(o *Options) { o.Extensions = append(o.Extensions, value) }
}

// Options is a list of Option as a backend reads it.
type Options struct {
	Clock  clock.Clock
	Logger *slog.Logger
	// Extensions holds the values of [WithExtension], in order.
	Extensions []any
}

// NewOptions applies opts and sets the defaults.
func NewOptions(opts ...Option) Options {
	var o Options
	for _, opt := range opts {
		opt(&o)
	}
	if o.Clock == nil {
		o.Clock = clock.New()
	}
	if o.Logger == nil {
		o.Logger = slog.Default()
	}
	return o
}
