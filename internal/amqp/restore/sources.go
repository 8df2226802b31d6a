package restore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/wait"
)

// drainLegacy moves one batch from each queue of topology 1. A live receiver moves
// the dead letters too, so that they precede those of topology 2.
func (r *Restorer) drainLegacy(s *reconnect.Session) (total int, err error) {
	old, current := r.cfg.Spec.Legacy.Names, r.cfg.Spec.Names
	pairs := [][2]string{{old.Ready, current.Ready}, {old.Quarantine, current.Quarantine}, {old.Dead, current.Dead}}
	if r.task == taskRestoreDead {
		pairs = pairs[2:]
	}
	missingCount := 0
	for _, pair := range pairs {
		moved, err := transferBatch(s.ConnectionCtx, s.Conn, r.cfg.Publisher, pair[0], current.NewRoute(pair[1]), &r.size)
		if total += moved; transport.HasCode(err, amqp.NotFound) && !errors.Is(err, delayq.ErrRefused) && !errors.Is(err, delayq.ErrUnconfirmed) {
			missingCount++
		} else if err != nil {
			return total, err
		}
	}
	if missingCount == len(pairs) {
		r.legacyProbe.Postpone()
	}
	return total, nil
}

// restoreOverflow republishes the next batch of the overflow stream. At the end
// of the stream it starts a watcher.
func (r *Restorer) restoreOverflow(s *reconnect.Session) (moved int, pending bool, err error) {
	names := r.cfg.Spec.Names
	var start int64
	read := func(limit int) (page []amqp.Delivery, err error) {
		page, start, err = readOverflow(s.Conn, names.Overflow, r.cfg.Control.GetCursor(r.task), limit)
		return page, err
	}
	page, err := read(1)
	if len(page) > 0 { // another handle may have restored it
		if err = r.cfg.Control.Refresh(s.Conn); err == nil {
			page, err = read(1)
		}
	}
	if err == nil && len(page) == 0 {
		err = r.watchOverflow(s, start)
	}
	if r.cfg.Spec.RepairStreams(s.Conn, err) {
		return 0, true, nil
	}
	if topology.IsStreamUnavailable(err) {
		r.overflowProbe.Postpone()
		r.cfg.Log.Debug("delayq: cannot read the overflow stream", "error", err)
		return 0, false, nil
	}
	r.overflowProbe = wait.ProbeBackoff{}
	if err != nil || len(page) == 0 {
		return 0, false, err
	}

	claim, won, err := r.cfg.Control.ClaimTask(s.ConnectionCtx, s.Conn, r.task)
	if err != nil || !won {
		return 0, err == nil, err
	}
	cursor := r.cfg.Control.GetCursor(r.task)
	if page, err = read(r.size.Limit); err == nil && len(page) > 0 {
		confirmedAhead := map[string]bool{}
		for entry := range strings.FieldsSeq(cursor.Restored) {
			confirmedAhead[entry] = true
		}
		if start != cursor.Offset { // the stream has been recreated
			clear(confirmedAhead)
		}
		var restored []amqp.Delivery
		if restored, moved, err = r.republishPage(s.ConnectionCtx, page, confirmedAhead); len(restored) > 0 {
			cursor = getCursorAfter(&restored[len(restored)-1])
		}
		cursor.Restored = strings.Join(slices.Sorted(maps.Keys(confirmedAhead)), " ")
		r.size.Adapt(restored)
	}
	return moved, err == nil, errors.Join(err, r.cfg.Control.ReleaseTask(s.ConnectionCtx, claim, cursor))
}

// republishPage returns the prefix of page that needs no more work, and how many messages it published.
// It skips and updates confirmedAhead, the messages that are restored but follow one that is not.
func (r *Restorer) republishPage(ctx context.Context, page []amqp.Delivery, confirmedAhead map[string]bool) (restored []amqp.Delivery, moved int, err error) {
	names := r.cfg.Spec.Names
	var items []publisher.Request
	var pageIndexes []int
	for i := range page {
		queue, task := classifyOverflow(names, &page[i])
		if task != r.task || confirmedAhead[formatRestoredEntry(&page[i])] {
			continue
		}
		// A delivery-limit policy resets the redelivery count before quarantine
		// can act on it. So the limit counts as the threshold, and then as one crash.
		crashCount := 0
		if page[i].Headers["x-last-death-reason"] == "delivery_limit" && task == taskRestoreLive {
			if queue == names.Quarantine {
				crashCount = 1
			}
			queue = names.Quarantine
		}
		items, pageIndexes = append(items, publisher.NewCopyRequest(&page[i], names.NewRoute(queue), crashCount)), append(pageIndexes, i)
	}
	err = r.cfg.Publisher.Send(ctx, items...)
	restored = page
	for i, index := range slices.Backward(pageIndexes) {
		if items[i].IsConfirmed() {
			moved++
			confirmedAhead[formatRestoredEntry(&page[index])] = true
		} else {
			restored = page[:index]
		}
	}
	for i := range restored {
		delete(confirmedAhead, formatRestoredEntry(&restored[i]))
	}
	return restored, moved, err
}

// watchOverflow wakes Run when the stream has a message at offset or the stream is deleted.
func (r *Restorer) watchOverflow(s *reconnect.Session, offset int64) error {
	ch, err := s.Conn.Channel()
	if err != nil {
		return err
	}
	deliveries, err := transport.ConsumeStream(ch, r.cfg.Spec.Names.Overflow, "watch", offset, 1)
	if err != nil {
		return err
	}
	r.watching.Store(true)
	started := s.Go(func() error {
		select {
		case <-deliveries:
		case <-s.Ctx.Done():
		}
		r.watching.Store(false)
		r.idle.Store(false)
		wait.Signal(r.wakeups)
		if s.Ctx.Err() == nil {
			_ = ch.Close()
		}
		return nil
	})
	if !started {
		r.watching.Store(false)
	}
	return nil
}
