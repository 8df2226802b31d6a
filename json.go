package delayq

import (
	"context"
	"encoding/json"
	"fmt"
)

// ScheduleJSON schedules m with v, encoded as JSON, for its Body. A value that
// does not encode, or an m that has a Body already, is [ErrInvalid].
func ScheduleJSON[T any](ctx context.Context, q Delayer, m Message, v T) error {
	if len(m.Body) > 0 {
		return newInvalidError("both Body and a JSON value are given")
	}
	var err error
	if m.Body, err = json.Marshal(v); err != nil {
		return fmt.Errorf("%w: body: %w", ErrInvalid, err)
	}
	return q.Schedule(ctx, m)
}

// HandleJSON returns a Handler that decodes each Body as JSON and calls handle. A message
// whose Body does not decode is dead-lettered immediately, with the error as its Reason.
func HandleJSON[T any](handle func(ctx context.Context, j Job, v T) error) Handler {
	return func(ctx context.Context, j Job) error {
		var v T
		if err := json.Unmarshal(j.Body, &v); err != nil {
			return Permanent(fmt.Errorf("decoding the body as JSON: %w", err))
		}
		return handle(ctx, j, v)
	}
}
