package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// loader sends a file's batches, concurrently if they have no ordering dependency.
type loader struct {
	app         *app
	queue       delayq.Delayer
	onConfirmed func(n int)

	inFlight       []*batch // oldest first
	baseTime       time.Time
	confirmedCount int // messages confirmed before the first failure
	lastSentLine   int // the number of the last line passed to Schedule

	// refusedLines are certainly not scheduled. There are at most maxBatchesInFlight batches of them.
	refusedLines []int

	err                  error
	firstUnconfirmedLine int // 0 if every line sent was confirmed or refused
}

// loadLines schedules every line and returns the confirmed count. After a partial failure, its error
// states which lines were scheduled.
func (a *app) loadLines(ctx context.Context, q delayq.Delayer, lines iter.Seq2[jsonmessage.Line, error], onConfirmed func(n int)) (int, error) {
	l := &loader{app: a, queue: q, onConfirmed: onConfirmed}
	b, now := newBatch(), a.clock.Now()
	for line, err := range lines {
		if l.err = err; err != nil {
			break
		}
		if b.addLine(line, now); b.isFull() {
			if l.sendBatch(ctx, b); l.err != nil {
				break
			}
			b, now = newBatch(), a.clock.Now()
		}
	}
	if l.err == nil && len(b.msgs) > 0 {
		l.sendBatch(ctx, b)
	}
	for len(l.inFlight) > 0 {
		l.awaitOldest()
	}
	return l.confirmedCount, l.buildError()
}

func (l *loader) sendBatch(ctx context.Context, b *batch) {
	for len(l.inFlight) == maxBatchesInFlight || slices.ContainsFunc(l.inFlight, b.mustFollow) {
		l.awaitOldest()
	}
	if l.err = cmp.Or(l.err, ctx.Err()); l.err != nil {
		return
	}
	// baseTime must increase strictly, even if a coarse clock returns the same time twice.
	l.baseTime = l.baseTime.Add(time.Nanosecond)
	if now := l.app.clock.Now().Round(0); now.After(l.baseTime) {
		l.baseTime = now
	}
	b.resolveDelays(l.baseTime)
	l.inFlight, l.lastSentLine = append(l.inFlight, b), b.lines[len(b.lines)-1]
	go func() {
		b.result <- l.app.runUninterruptible(ctx, func(ctx context.Context) error { return l.queue.Schedule(ctx, b.msgs...) })
	}()
}

func (l *loader) awaitOldest() {
	b := l.inFlight[0]
	l.inFlight = slices.Delete(l.inFlight, 0, 1)
	err := <-b.result
	if refusal, ok := errors.AsType[*delayq.RefusedError](err); ok && len(refusal.Indexes) > 0 && !errors.Is(err, delayq.ErrUnconfirmed) {
		for _, index := range refusal.Indexes {
			l.refusedLines = append(l.refusedLines, b.lines[index])
		}
		l.err = cmp.Or(l.err, err)
		if l.firstUnconfirmedLine == 0 {
			l.confirmedCount += len(b.msgs) - len(refusal.Indexes)
		}
		return
	}
	if l.firstUnconfirmedLine != 0 {
		return
	}
	confirmedPrefix := len(b.msgs)
	if err != nil {
		confirmedPrefix = 0
		if e, ok := errors.AsType[*delayq.UnconfirmedError](err); ok && len(e.Indexes) > 0 {
			confirmedPrefix = e.Indexes[0]
		}
		l.err, l.firstUnconfirmedLine = err, b.lines[confirmedPrefix]
	}
	l.confirmedCount += confirmedPrefix
	l.onConfirmed(confirmedPrefix)
}

// formatRanges returns ascending numbers as, for example, "2, 5-9".
func formatRanges(numbers []int) string {
	var ranges []string
	for start, end := 0, 0; start < len(numbers); start = end + 1 {
		for end = start; end+1 < len(numbers) && numbers[end+1] == numbers[end]+1; {
			end++
		}
		text := strconv.Itoa(numbers[start])
		if end > start {
			text += "-" + strconv.Itoa(numbers[end])
		}
		ranges = append(ranges, text)
	}
	return strings.Join(ranges, ", ")
}

func (l *loader) buildError() error {
	if l.err == nil || l.lastSentLine == 0 {
		return l.err
	}
	state := fmt.Sprintf("Lines up to %d are scheduled.", l.lastSentLine)
	if l.firstUnconfirmedLine != 0 {
		state = fmt.Sprintf("Lines before %d are scheduled. Lines %[1]d to %d may or may not be.", l.firstUnconfirmedLine, l.lastSentLine)
	}
	if errors.Is(l.err, context.Canceled) {
		l.err = errors.New("interrupted")
	}
	code, nextStep := exitPartial, "To resume"
	if len(l.refusedLines) > 0 {
		state = "These lines were refused and are not scheduled: " + formatRanges(l.refusedLines) + ".\nApart from them: " + state
		nextStep = "Send the refused lines again, and then"
		if l.firstUnconfirmedLine == 0 {
			code = exitRefused
		}
	}
	return newExitError(code, "%w\n%s No later line was sent.\n%s: tail -n +%d FILE | delayq schedule",
		l.err, state, nextStep, cmp.Or(l.firstUnconfirmedLine, l.lastSentLine+1))
}
