package sqlite

import "github.com/delayq/delayq/internal/sqlite/store"

// recentCounter counts the events of the current and the previous period of store.PrefetchWindow.
type recentCounter struct {
	period               int64
	count, previousCount int
}

func (c *recentCounter) add(now int64, count int) {
	if period := now / store.PrefetchWindow; period == c.period+1 {
		*c = recentCounter{period: period, previousCount: c.count}
	} else if period != c.period && period != c.period-1 { // a caller may have read the clock before another
		*c = recentCounter{period: period}
	}
	c.count += count
}

func (c *recentCounter) getTotal() int { return c.count + c.previousCount }
