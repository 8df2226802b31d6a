package delayq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq/internal/handlerctx"
)

// Mux selects a handler by [Job.Type]. Use its HandleJob as a Worker's Handler, directly or
// wrapped. It is safe for concurrent use, and its zero value has no routes.
type Mux struct {
	mu         sync.Mutex
	routes     map[string]*Route
	middleware []func(Handler) Handler
	// table is built for the first job after a change.
	table atomic.Pointer[routeTable]
}

// Route is the handler and the settings of one type. A zero setting leaves the Worker's in effect.
type Route struct {
	// Type is matched exactly. The empty string matches the messages that have no type.
	Type    string
	Handler Handler

	// Timeout, MaxAttempts and Backoff override those of the [Worker].
	Timeout     time.Duration
	MaxAttempts int
	Backoff     Backoff

	// Limiter limits the rate of this type's attempts, in addition to Worker.Limiter. A message
	// that waits for it occupies none of the Worker's Concurrency, and uses up neither an attempt
	// nor its Timeout. Up to 64 wait at once, and the rest are requeued for later.
	Limiter Limiter
}

// routeTable has the handlers wrapped in the middleware. It is never changed.
type routeTable struct {
	handlers      map[string]Handler
	handleUnknown Handler
}

// NewMux returns a Mux with no routes.
func NewMux() *Mux { return new(Mux) }

// Handle adds a route with the Worker's settings, as [Mux.HandleRoute] does.
func (m *Mux) Handle(jobType string, handler Handler) {
	m.HandleRoute(Route{Type: jobType, Handler: handler})
}

// HandleJSON adds a route whose bodies are decoded as by the function [HandleJSON].
func (m *Mux) HandleJSON[T any](jobType string, handle func(ctx context.Context, j Job, v T) error) {
	m.Handle(jobType, HandleJSON(handle))
}

// HandleRoute adds a route. It panics with an [ErrInvalid] if the type has a route already,
// Handler is nil or MaxAttempts is negative.
func (m *Mux) HandleRoute(route Route) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.routes[route.Type] != nil:
		panic(newInvalidError("type %q has a route already", route.Type))
	case route.Handler == nil:
		panic(newInvalidError("Route.Handler is nil for type %q", route.Type))
	case route.MaxAttempts < 0:
		panic(newInvalidError("Route.MaxAttempts is %d for type %q: use math.MaxInt for no limit", route.MaxAttempts, route.Type))
	case m.routes == nil:
		m.routes = map[string]*Route{}
	}
	m.routes[route.Type] = &route
	m.table.Store(nil)
}

// Use adds middleware to every route, earlier or later, and to the failure of an unknown type.
// The first is outermost. Middleware runs after the route's limiter, and within its Timeout.
func (m *Mux) Use(middleware ...func(Handler) Handler) {
	if slices.ContainsFunc(middleware, func(wrap func(Handler) Handler) bool { return wrap == nil }) {
		panic(newInvalidError("a middleware is nil"))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.middleware = append(m.middleware, middleware...)
	m.table.Store(nil)
}

// HandleJob calls the handler of j.Type. An unknown type fails with [ErrUnknownType], and so is
// retried, because another version of the service may know it.
//
// A route's settings reach the Worker through ctx, so a wrapper must pass on its own context or
// one derived from it. With no Worker, HandleJob applies Limiter and Timeout itself.
func (m *Mux) HandleJob(ctx context.Context, j Job) error {
	table := m.table.Load()
	if table == nil {
		table = m.buildTable()
	}
	if handler, found := table.handlers[j.Type]; found {
		return handler(ctx, j)
	}
	return table.handleUnknown(ctx, j)
}

func (m *Mux) buildTable() *routeTable {
	m.mu.Lock()
	defer m.mu.Unlock()
	if table := m.table.Load(); table != nil {
		return table
	}
	applyMiddleware := func(handler Handler) Handler {
		for _, wrap := range slices.Backward(m.middleware) {
			handler = wrap(handler)
		}
		return handler
	}
	table := &routeTable{handlers: map[string]Handler{}, handleUnknown: applyMiddleware(func(_ context.Context, j Job) error {
		return fmt.Errorf("%w %q", ErrUnknownType, j.Type)
	})}
	for jobType, route := range m.routes {
		table.handlers[jobType] = route.applySettings(applyMiddleware(route.Handler))
	}
	m.table.Store(table)
	return table
}

// applySettings returns a handler that calls next with the route's settings in effect.
func (route *Route) applySettings(next Handler) Handler {
	if route.Timeout == 0 && route.MaxAttempts == 0 && route.Backoff == nil && route.Limiter == nil {
		return next
	}
	return func(ctx context.Context, j Job) error {
		a, _ := handlerctx.GetAttempt(ctx).(*attempt)
		if a == nil || a.isFinished() {
			return route.handleWithoutWorker(ctx, j, next)
		}
		if a.applyRoute(route); route.Limiter != nil {
			if err := a.awaitRouteLimiter(ctx, route); err != nil {
				return err
			}
		}
		return next(ctx, j)
	}
}

func (route *Route) handleWithoutWorker(ctx context.Context, j Job, next Handler) error {
	if route.Limiter != nil {
		if err := waitForLimiter(ctx, route.Limiter); err != nil {
			return err
		}
	}
	if route.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, route.Timeout, newTimeoutError(route.Timeout))
		defer cancel()
	}
	return next(ctx, j)
}

// withDefaultsFrom returns the overrides of route, and those of outer where it has none.
func (route *Route) withDefaultsFrom(outer *Route) *Route {
	merged := &Route{Timeout: cmp.Or(route.Timeout, outer.Timeout), MaxAttempts: cmp.Or(route.MaxAttempts, outer.MaxAttempts), Backoff: route.Backoff}
	if merged.Backoff == nil {
		merged.Backoff = outer.Backoff
	}
	return merged
}
