package sqlite

import (
	"context"
	"slices"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/sqlite/database"
	"github.com/delayq/delayq/internal/sqlite/store"
)

const (
	healthTimeout = 2 * time.Second
	// contextCheckInterval is the number of rows after which a large call checks its context.
	contextCheckInterval = 8192
)

// handle implements [driver.Driver].
type handle struct {
	*queueAccess
	endLifetime context.CancelFunc
	session     *session
	live, dead  *receiver
}

func openHandle(ctx context.Context, cfg Config, options delayq.Options) (*handle, error) {
	file, err := database.Acquire(cfg.Path)
	if err != nil {
		return nil, err
	}
	access := &queueAccess{cfg: cfg, file: file, clock: options.Clock, log: options.Logger.With("queue", cfg.Queue)}
	if err := access.resolveQueue(ctx); err != nil {
		file.Release()
		return nil, err
	}
	h := &handle{queueAccess: access, session: newSession(access)}
	access.lifetime, h.endLifetime = context.WithCancel(context.Background())
	h.live, h.dead = newReceiver(access, h.session, false), newReceiver(access, h.session, true)
	return h, nil
}

// applyInChunks rolls the transaction back if ctx ends between two chunks.
func applyInChunks[T any](ctx context.Context, q *store.Queue, items []T, apply func([]T)) {
	for chunk := range slices.Chunk(items, contextCheckInterval) {
		if apply(chunk); len(items) > contextCheckInterval {
			if q.Fail(ctx.Err()); q.HasFailed() {
				return
			}
		}
	}
}

func (h *handle) ScheduleBatch(ctx context.Context, now time.Time, msgs []delayq.Message) error {
	found := false
	err := h.write(ctx, writeOptions{rowCount: len(msgs)}, func(q *store.Queue, _ int64) { found = scheduleMessages(ctx, q, now, msgs) })
	return requireFound(found, err)
}

// scheduleMessages returns false, and changes nothing, if a message has IfPresent and its key is not live.
func scheduleMessages(ctx context.Context, q *store.Queue, now time.Time, msgs []delayq.Message) (found bool) {
	if len(msgs) == 1 && msgs[0].IfPresent && !q.IsKeyLive(msgs[0].Key) {
		return false
	}
	applyInChunks(ctx, q, msgs, func(chunk []delayq.Message) { q.ScheduleMessages(now, chunk) })
	return true
}

func (h *handle) CancelKeys(ctx context.Context, keys []string) error {
	return h.write(ctx, writeOptions{rowCount: len(keys)}, func(q *store.Queue, _ int64) {
		applyInChunks(ctx, q, keys, func(chunk []string) { q.CancelKeys(chunk...) })
	})
}

func (h *handle) RescheduleMessage(ctx context.Context, key string, due int64) error {
	found := false
	err := h.write(ctx, writeOptions{}, func(q *store.Queue, _ int64) { found = q.RescheduleMessage(key, due) })
	return requireFound(found, err)
}

func requireFound(found bool, err error) error {
	if err == nil && !found {
		return delayq.ErrNotFound
	}
	return err
}

func (h *handle) AcquireLease(ctx context.Context, request driver.LeaseRequest) (*delayq.Delivery, error) {
	if request.DeadLettered {
		return h.dead.receive(ctx, request.Wait)
	}
	if request.Wait {
		h.session.isConsumer.Store(true)
	}
	return h.live.receive(ctx, request.Wait)
}

func (h *handle) GetMessage(ctx context.Context, key string) (info delayq.MessageInfo, err error) {
	found := false
	err = h.read(ctx, func(v store.View) { info, found = v.GetMessage(key) })
	return info, requireFound(found, err)
}

func (h *handle) ListMessages(ctx context.Context, query *driver.ListQuery) (page driver.Page, err error) {
	err = h.read(ctx, func(v store.View) { page = v.ListMessages(query) })
	return page, err
}

func (h *handle) GetStats(ctx context.Context) (stats delayq.Stats, err error) {
	err = h.read(ctx, func(v store.View) {
		v.Ctx = ctx // counting a large backlog takes time
		stats = v.GetStats()
	})
	return stats, err
}

// CheckHealth makes the smallest possible write.
func (h *handle) CheckHealth(ctx context.Context) error {
	probe := *h.queueAccess
	probe.cfg.LockTimeout = min(probe.cfg.LockTimeout, healthTimeout)
	return probe.write(ctx, writeOptions{skipsSync: true}, func(q *store.Queue, _ int64) { q.ReserveSequence() })
}

func (h *handle) Close() error {
	h.endLifetime()
	h.live.close()
	h.dead.close()
	defer h.file.Release()
	return h.session.close()
}
