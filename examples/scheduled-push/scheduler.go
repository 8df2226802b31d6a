package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

const keyPrefix = "push-"

type push struct {
	ID   string
	At   time.Time
	Text string
}

// pushScheduler has no database table: the queue is the only record of the pending pushes.
type pushScheduler struct {
	queue delayq.Delayer
	// send is the push service. It shows one notification for each collapse ID.
	send func(ctx context.Context, collapseID delayq.ID, text string) error
}

// savePush creates or edits a push. Its key replaces the pending message, so it is idempotent:
// after an error, call it again.
func (s *pushScheduler) savePush(ctx context.Context, p push) error {
	return s.queue.Schedule(ctx, delayq.Message{Key: keyPrefix + p.ID, At: p.At, Body: []byte(p.Text)})
}

// reschedulePush changes only the time, and the zero time means now. It returns
// delayq.ErrNotFound if the push was sent or cancelled.
func (s *pushScheduler) reschedulePush(ctx context.Context, id string, at time.Time) error {
	return s.queue.RescheduleMessage(ctx, keyPrefix+id, at)
}

func (s *pushScheduler) cancelPush(ctx context.Context, id string) error {
	return s.queue.Cancel(ctx, keyPrefix+id)
}

// listPushes returns up to pageSize pending pushes after cursor, earliest first. The first
// page has the cursor "", and nextCursor is "" on the last one.
func (s *pushScheduler) listPushes(ctx context.Context, cursor string, pageSize int) (page []push, nextCursor string, err error) {
	for m, err := range s.queue.ListMessages(ctx, delayq.Filter{KeyPrefix: keyPrefix, Cursor: cursor}) {
		if err != nil {
			return nil, "", err
		}
		if len(page) == pageSize {
			return page, cursor, nil
		}
		page, cursor = append(page, push{ID: strings.TrimPrefix(m.Key, keyPrefix), At: m.Due, Text: string(m.Body)}), m.Cursor
	}
	return page, "", nil
}

// deliverPush checks that j is still the key's live message, because a message can be delivered
// twice, and an edit can follow the delivery. A crash just after send repeats the send with the
// same j.ID, which the push service deduplicates.
func (s *pushScheduler) deliverPush(ctx context.Context, j delayq.Job) error {
	switch live, err := s.queue.GetMessage(ctx, j.Key); {
	case errors.Is(err, delayq.ErrNotFound): // cancelled, or sent already
		return nil
	case err != nil:
		return err
	case live.ID != j.ID || !live.Due.Equal(j.Due): // edited or rescheduled
		return nil
	}
	return s.send(ctx, j.ID, string(j.Body))
}

func (s *pushScheduler) newWorker() delayq.Worker { return delayq.Worker{Handler: s.deliverPush} }
