package delayq

import (
	"errors"
	"fmt"
	"log/slog"
)

// reportSettleError reports err, and returns it with d's ID added.
func (pool *workerPool) reportSettleError(d *Delivery, err error) error {
	level := slog.LevelError
	if errors.Is(err, ErrStale) { // expected after a Cancel or a reconnect
		level = slog.LevelInfo
	}
	err = fmt.Errorf("settling message %s: %w", d.ID, err)
	pool.reportError(d.Job, level, "delayq: message not settled", err)
	return err
}

// reportAttempt reports handlerErr. It reports o only if settleErr is nil.
func (pool *workerPool) reportAttempt(j Job, deadLettered bool, o Outcome, handlerErr, settleErr error) {
	var attrs []any
	if panicErr, ok := errors.AsType[*PanicError](handlerErr); ok {
		attrs = append(attrs, "stack", string(panicErr.Stack))
	}
	level, msg := slog.LevelWarn, "delayq: attempt failed"
	switch {
	case errors.Is(settleErr, ErrSuperseded):
		msg = "delayq: message superseded during a failed attempt"
	case settleErr != nil:
	case o.Verb == VerbRelease:
		level, msg = slog.LevelInfo, "delayq: attempt cut short by shutdown"
	case deadLettered && o.Verb == VerbRetry:
		level, msg = slog.LevelInfo, "delayq: dead letter redriven"
	case deadLettered:
		msg = "delayq: dead letter retained"
	case o.Verb == VerbRetry:
		attrs = append(attrs, "retry_in", o.After)
	default:
		level, msg = slog.LevelError, "delayq: last attempt failed"
	}
	pool.reportError(j, level, msg, handlerErr, attrs...)
}

func (pool *workerPool) reportError(j Job, level slog.Level, msg string, err error, attrs ...any) {
	pool.Logger.Log(pool.settleCtx, level, msg, append(listLogAttributes(&j, err), attrs...)...)
	pool.OnError(j, err)
}

// logUnresponsiveHandler precedes the settlement, which an outage can delay.
func (pool *workerPool) logUnresponsiveHandler(j *Job, cause error) {
	pool.Logger.ErrorContext(pool.settleCtx, "delayq: handler ignored its context and is still running", listLogAttributes(j, cause)...)
}

func listLogAttributes(j *Job, err error) []any {
	attrs := []any{"id", j.ID, "key", j.Key, "attempt", j.Attempt, "error", err}
	if j.Type != "" {
		attrs = append(attrs, "type", j.Type)
	}
	return attrs
}
