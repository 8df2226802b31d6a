package httpapi

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/delayq/delayq"
)

const maxReasonGroups = 100

type reasonCounts struct {
	Time          time.Time     `json:"time"`
	Reasons       []reasonGroup `json:"reasons"`
	ExaminedCount int           `json:"examined_count"`
	Complete      bool          `json:"complete"`
}

type reasonGroup struct {
	Reason             string    `json:"reason"`
	Count              int       `json:"count"`
	LastDeadLetteredAt time.Time `json:"last_dead_lettered_at"`
}

func countDeadLetterReasons(c *call) error {
	ctx, cancel := c.startTimeout()
	defer cancel()
	counts, err := c.queue.reasons.getOrCompute(struct{}{}, func() (reasonCounts, bool, error) { return groupDeadLetters(ctx, c.queue) })
	if err != nil {
		return err
	}
	return c.writeJSON(counts)
}

func groupDeadLetters(ctx context.Context, q *servedQueue) (counts reasonCounts, isExpensive bool, err error) {
	now, groups := q.getTime(), map[string]reasonGroup{}
	result, err := scanMessages(ctx, q.Delayer, delayq.Filter{State: delayq.StateDead}, func(m delayq.MessageInfo) bool {
		reason := getReason(&m)
		groups[reason] = reasonGroup{reason, groups[reason].Count + 1, m.DeadLetteredAt.UTC()}
		return true
	})
	sorted := slices.SortedFunc(maps.Values(groups), func(a, b reasonGroup) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason))
	})
	counts = reasonCounts{Time: now, Reasons: sorted[:min(len(sorted), maxReasonGroups)], ExaminedCount: result.visitedCount, Complete: result.isComplete()}
	return counts, result.isExpensive(), err
}
