package httpapi

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/delayq/delayq"
)

// expensiveStatsCount applies to the smaller of Waiting and Ready, which sqlite must count row by row.
const expensiveStatsCount = 10_000

const healthOK, healthStalled, healthUnavailable = "ok", "stalled", "unavailable"

type queueStatus struct {
	Name           string        `json:"name"`
	Backend        string        `json:"backend"`
	CanListUnkeyed bool          `json:"can_list_unkeyed"`
	Health         string        `json:"health"`
	HealthDetail   string        `json:"health_detail,omitzero"`
	Stats          *delayq.Stats `json:"stats,omitzero"`
	StatsDetail    string        `json:"stats_detail,omitzero"`
}

// mapQueues calls probe for all queues concurrently, so that one outage delays the result only by probeTimeout.
func (h *Handler) mapQueues[T any](ctx context.Context, probe func(context.Context, *servedQueue) T) []T {
	ctx, cancel := context.WithTimeout(ctx, min(probeTimeout, h.cfg.Timeout))
	defer cancel()
	results := make([]T, len(h.queues))
	var running sync.WaitGroup
	for i, q := range h.queues {
		running.Go(func() { results[i] = probe(ctx, q) })
	}
	running.Wait()
	return results
}

func classifyHealth(err error) string {
	switch {
	case err == nil:
		return healthOK
	case errors.Is(err, delayq.ErrStalled):
		return healthStalled
	default:
		return healthUnavailable
	}
}

func (h *Handler) listQueues(c *call) error {
	queues := h.mapQueues(c.r.Context(), readQueueStatus)
	return c.writeJSON(map[string]any{"time": h.queues[0].getTime(), "queues": queues})
}

func readQueueStatus(ctx context.Context, q *servedQueue) queueStatus {
	status := queueStatus{Name: q.Name, Backend: q.Backend, CanListUnkeyed: q.canListUnkeyed}
	err := q.Delayer.Health(ctx)
	if status.Health = classifyHealth(err); err != nil {
		status.HealthDetail = toProblem(err).Detail
	}
	stats, err := q.stats.getOrCompute(struct{}{}, func() (delayq.Stats, bool, error) {
		stats, err := readStats(ctx, q)
		return stats, min(stats.Waiting, stats.Ready) > expensiveStatsCount, err
	})
	if err != nil {
		status.StatsDetail = toProblem(err).Detail
	} else {
		status.Stats = &stats
	}
	return status
}

func readStats(ctx context.Context, q *servedQueue) (delayq.Stats, error) {
	stats, err := q.Delayer.Stats(ctx)
	stats.OldestOverdue = stats.OldestOverdue.UTC()
	return stats, err
}

func getStats(c *call) error {
	ctx, cancel := c.startTimeout()
	defer cancel()
	stats, err := readStats(ctx, c.queue)
	if err != nil {
		return err
	}
	return c.writeJSON(stats)
}

// getReadiness needs no token, so it names neither the queue nor the cause.
func (h *Handler) getReadiness(c *call) error {
	if h.lifetime.Err() != nil {
		return errShuttingDown
	}
	healths := h.mapQueues(c.r.Context(), func(ctx context.Context, q *servedQueue) string { return classifyHealth(q.Delayer.Health(ctx)) })
	if slices.Contains(healths, healthUnavailable) {
		return newProblem(codeUnavailable, "a queue is unavailable: /v1/queues has the cause")
	}
	c.writeContent(http.StatusOK, "text/plain; charset=utf-8", []byte("ok\n"))
	return nil
}

func (h *Handler) getMetrics(c *call) error {
	if h.cfg.Metrics == nil {
		return newProblem(codeNoSuchRoute, "this server exports no metrics, because Config.Metrics is nil")
	}
	h.cfg.Metrics.ServeHTTP(c.w, c.r)
	return nil
}
