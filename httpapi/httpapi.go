// Package httpapi serves delayq's HTTP API and dashboard. The handler works under any path prefix:
//
//	h, err := httpapi.NewHandler(httpapi.Config{
//		Queues: []httpapi.Queue{{Name: "orders", Delayer: q}},
//		Token:  os.Getenv("DELAYQ_TOKEN"),
//	})
//	defer h.Close()
//	mux.Handle("/delayq/", http.StripPrefix("/delayq", h))
//
// openapi.json specifies the routes, and docs/reference/http.md explains them.
package httpapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/dashboard"
)

// The defaults of the limits in [Config].
const (
	DefaultMaxRequestBytes = 16 << 20 // fits the largest body in base64
	DefaultMaxBatchSize    = 1000
	DefaultMaxLeases       = 10_000
	DefaultTimeout         = 30 * time.Second
)

// Config describes a Handler. It needs Queues, and either a token or Authorize.
type Config struct {
	Queues []Queue

	// Token permits every request, and ReadToken only those that change no queue. A client sends
	// one as "Authorization: Bearer TOKEN", or exchanges it for a session cookie.
	Token, ReadToken string
	// Authorize replaces the tokens, for a service that has its own sign-in. It is called
	// concurrently, for every request except /readyz and the dashboard's static files.
	Authorize func(*http.Request) Access

	// Metrics serves /metrics to authorised callers. If it is nil, that route is not found.
	Metrics http.Handler

	// MaxRequestBytes limits the size of a request's body.
	MaxRequestBytes int64
	// MaxBatchSize limits the messages that one request schedules or leases, and the IDs that it selects.
	MaxBatchSize int
	// MaxLeases limits the open leases and the requests that wait for one, over all queues.
	MaxLeases int
	// Timeout limits each queue operation, which would otherwise block for the whole of an outage.
	Timeout time.Duration
}

// Queue is one queue to serve.
type Queue struct {
	// Name identifies the queue in URLs.
	Name string
	// Delayer stays the caller's to close, after the Handler.
	Delayer delayq.Delayer
	// Backend is a label that the dashboard shows, such as "sqlite". It is optional.
	Backend string
}

// Handler is the API and the dashboard. It is safe for concurrent use.
type Handler struct {
	cfg        Config
	queues     []*servedQueue
	authorizer *authorizer
	leases     *leaseTable
	files      staticFiles
	mux        *http.ServeMux
	origins    http.CrossOriginProtection

	// lifetime ends at Close.
	lifetime    context.Context
	endLifetime context.CancelFunc
}

// NewHandler returns the handler for cfg. An error in cfg matches [delayq.ErrInvalid].
func NewHandler(cfg Config) (*Handler, error) {
	if cfg.MaxRequestBytes < 0 || cfg.MaxBatchSize < 0 || cfg.MaxLeases < 0 || cfg.Timeout < 0 {
		return nil, newConfigError("MaxRequestBytes, MaxBatchSize, MaxLeases and Timeout cannot be negative")
	}
	cfg.MaxRequestBytes, cfg.MaxBatchSize = cmp.Or(cfg.MaxRequestBytes, DefaultMaxRequestBytes), cmp.Or(cfg.MaxBatchSize, DefaultMaxBatchSize)
	cfg.MaxLeases, cfg.Timeout = cmp.Or(cfg.MaxLeases, DefaultMaxLeases), cmp.Or(cfg.Timeout, DefaultTimeout)

	h := &Handler{cfg: cfg, leases: newLeaseTable(cfg.MaxLeases)}
	var err error
	if h.authorizer, err = newAuthorizer(cfg); err != nil {
		return nil, err
	}
	if h.queues, err = newServedQueues(cfg.Queues); err != nil {
		return nil, err
	}
	if h.files, err = loadStaticFiles(dashboard.Files); err != nil {
		return nil, fmt.Errorf("delayq: load the dashboard: %w", err)
	}
	h.mux = h.newMux()
	h.lifetime, h.endLifetime = context.WithCancel(context.Background())
	return h, nil
}

// Close ends the long polls, redrives and purges, releases the open leases, and makes /readyz and
// requests for leases fail. Other requests still work. Call it before [http.Server.Shutdown], which
// would otherwise wait for the long polls. It does not close the queues.
func (h *Handler) Close() error {
	h.endLifetime()
	return releaseDeliveries(h.leases.close())
}

// bindToLifetime returns a context that also ends at Close, with the cause errShuttingDown.
func (h *Handler) bindToLifetime(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(h.lifetime, func() { cancel(errShuttingDown) })
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

func newConfigError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", delayq.ErrInvalid, fmt.Sprintf(format, args...))
}
