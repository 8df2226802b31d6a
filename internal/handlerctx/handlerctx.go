// Package handlerctx defines the context values through which a Worker's attempt
// communicates with the layers below it. They pass through any wrapper of a Delayer.
package handlerctx

import "context"

// AttemptKey is the key under which a handler's context returns its Attempt.
type AttemptKey struct{}

// Attempt is one run of a handler.
type Attempt interface {
	// RecordKeyChange precedes each call by which the handler cancels, replaces or reschedules key.
	RecordKeyChange(key string)
}

// GetAttempt returns nil unless ctx is a handler's context, or derives from one.
func GetAttempt(ctx context.Context) Attempt {
	attempt, _ := ctx.Value(AttemptKey{}).(Attempt)
	return attempt
}

// RecordKeyChanges passes keys to the Attempt of ctx, if it has one.
func RecordKeyChanges(ctx context.Context, keys ...string) {
	if attempt := GetAttempt(ctx); attempt != nil {
		for _, key := range keys {
			attempt.RecordKeyChange(key)
		}
	}
}

type failureKey struct{}

// WithFailure returns the context in which to settle an attempt that failed with err.
func WithFailure(ctx context.Context, err error) context.Context {
	return context.WithValue(ctx, failureKey{}, err)
}

// GetFailure returns the error that WithFailure stored, or nil.
func GetFailure(ctx context.Context) error {
	err, _ := ctx.Value(failureKey{}).(error)
	return err
}

type slotYielderKey struct{}

// WithSlotYielder returns the context in which to acknowledge a message whose handler has returned.
func WithSlotYielder(ctx context.Context, yieldSlot func()) context.Context {
	return context.WithValue(ctx, slotYielderKey{}, yieldSlot)
}

// YieldSlot lets the Worker that owns ctx, if there is one, receive its next message before the
// acknowledgement returns. A backend calls it once it has queued the write, and before it waits for the sync.
func YieldSlot(ctx context.Context) {
	if yieldSlot, ok := ctx.Value(slotYielderKey{}).(func()); ok {
		yieldSlot()
	}
}
