package httpapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/delayq/delayq"
)

// maxIDBytes is the request size allowed for each ID of a selection, with its quotes and indentation.
const maxIDBytes = 64

var errSelectionExhausted = errors.New("every selected ID has been examined")

// deadLetterSettler is delayq.RedriveDeadLetters or delayq.PurgeDeadLetters.
type deadLetterSettler func(context.Context, delayq.Delayer, func(delayq.MessageInfo) bool) (int, error)

type selectionResult struct {
	Count        int    `json:"count"`
	SkippedCount int    `json:"skipped_count"`
	Detail       string `json:"detail,omitzero"`
}

func (h *Handler) newSelectionServer(settle deadLetterSettler) func(*call) error {
	return func(c *call) error {
		body, err := c.readBody(maxOptionsBytes + maxIDBytes*int64(c.cfg.MaxBatchSize))
		if err != nil {
			return err
		}
		selected, err := decodeSelection(body, c.cfg.MaxBatchSize)
		if err != nil {
			return err
		}
		result, err := h.settleSelection(c, &selected, settle)
		c.queue.reasons.invalidate()
		c.queue.stats.invalidate()
		if err != nil {
			p := toProblem(err)
			p.Count = &result.Count
			return p
		}
		return c.writeJSON(result)
	}
}

// settleSelection applies Config.Timeout to each dead letter and not to the request, which takes
// time in proportion to their number.
func (h *Handler) settleSelection(c *call, selected *selection, settle deadLetterSettler) (result selectionResult, err error) {
	ctx, cancel := h.bindToLifetime(c.r.Context())
	defer cancel(nil)
	timer := time.AfterFunc(c.cfg.Timeout, func() { cancel(context.DeadlineExceeded) })
	defer timer.Stop()
	c.extendWriteDeadline(c.cfg.Timeout)
	defer c.extendWriteDeadline(0)

	// A pass leases what it skips, which a concurrent pass would then miss. No message has the empty key.
	unlock, err := c.queue.keyLocks.lockKey(ctx, "")
	if err != nil {
		if err = context.Cause(ctx); errors.Is(err, context.DeadlineExceeded) {
			err = newProblem(codeConflict, "another redrive or purge of this queue is still running after %v: try again when it has finished", c.cfg.Timeout)
		}
		return result, err
	}
	defer unlock()

	selectedCount := 0
	result.Count, err = settle(ctx, c.queue.Delayer, func(m delayq.MessageInfo) bool {
		timer.Reset(c.cfg.Timeout)
		c.extendWriteDeadline(c.cfg.Timeout)
		if selected.isExhausted() {
			cancel(errSelectionExhausted)
			return false
		}
		isSelected := selected.examineMessage(&m)
		if isSelected {
			selectedCount++
		}
		return isSelected
	})
	result.SkippedCount = selectedCount - result.Count
	skipErrs, failures := partitionErrors(err, context.Cause(ctx))
	if len(skipErrs) > 0 {
		result.Detail = describeError(errors.Join(skipErrs...))
	}
	return result, errors.Join(failures...)
}

// partitionErrors splits the joined error of a pass into the causes for which it skipped dead
// letters and those for which it is incomplete. cause is why its context ended, if it did.
func partitionErrors(err, cause error) (skipErrs, failures []error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && !errors.Is(err, delayq.ErrUnconfirmed) && !errors.Is(err, delayq.ErrRefused) {
		for _, part := range joined.Unwrap() {
			partSkipErrs, partFailures := partitionErrors(part, cause)
			skipErrs, failures = append(skipErrs, partSkipErrs...), append(failures, partFailures...)
		}
		return skipErrs, failures
	}
	switch isCancelled := errors.Is(err, context.Canceled) && cause != nil; {
	case err == nil, isCancelled && errors.Is(cause, errSelectionExhausted):
		return nil, nil
	case errors.Is(err, delayq.ErrKeyInUse):
		return []error{err}, nil
	case isCancelled:
		return nil, []error{fmt.Errorf("%w: %w", cause, err)}
	default:
		return nil, []error{err}
	}
}
