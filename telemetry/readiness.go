package telemetry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/delayq/delayq"
)

// Readiness serves a health check, such as a Delayer's Health method, to a
// readiness probe: 200 while it returns nil, and otherwise 503 with the reason.
// [delayq.ErrStalled] is 200 with the reason, because the handle still works.
func Readiness(health func(context.Context) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch err := health(r.Context()); {
		case errors.Is(err, delayq.ErrStalled):
			http.Error(w, fmt.Sprint("ok, but ", err), http.StatusOK)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, "ok\n") // fails only if the client has disconnected
		}
	})
}
