package httpapi

import (
	"context"
	"time"

	"github.com/delayq/delayq"
)

const defaultBucketCount, maxBucketCount = 60, 1000

type histogramShape struct {
	bucketWidth time.Duration
	bucketCount int
}

type histogram struct {
	Time            time.Time `json:"time"`
	BucketSeconds   float64   `json:"bucket_seconds"`
	Counts          []int     `json:"counts"`
	CountedUntil    time.Time `json:"counted_until"`
	Complete        bool      `json:"complete"`
	IncludesUnkeyed bool      `json:"includes_unkeyed"`
}

func getHistogram(c *call) error {
	window := c.query.getDuration("window", time.Hour, time.Second, delayq.MaxDelay)
	bucketCount := c.query.getInteger("buckets", defaultBucketCount, 1, maxBucketCount)
	if c.query.err != nil {
		return c.query.err
	}
	ctx, cancel := c.startTimeout()
	defer cancel()
	shape := histogramShape{window / time.Duration(bucketCount), bucketCount}
	result, err := c.queue.histograms.getOrCompute(shape, func() (histogram, bool, error) { return computeHistogram(ctx, c.queue, shape) })
	if err != nil {
		return err
	}
	return c.writeJSON(result)
}

func computeHistogram(ctx context.Context, q *servedQueue, shape histogramShape) (h histogram, isExpensive bool, err error) {
	start := q.getTime()
	end := start.Add(shape.bucketWidth * time.Duration(shape.bucketCount))
	h = histogram{
		Time: start, CountedUntil: start, BucketSeconds: shape.bucketWidth.Seconds(),
		Counts: make([]int, shape.bucketCount), IncludesUnkeyed: q.canListUnkeyed,
	}
	filter := delayq.Filter{State: delayq.StateWaiting, DueFrom: start, DueBefore: end, IncludeUnkeyed: q.canListUnkeyed}
	// The filter omits unkeyed messages only on a broker, which lists from an index of keys.
	const mayBeSparse = false
	result, err := scanPages(ctx, q.Delayer, filter, mayBeSparse, func(m delayq.MessageInfo) bool {
		h.Counts[m.Due.Sub(start)/shape.bucketWidth]++
		h.CountedUntil = m.Due.UTC()
		return true
	})
	if h.Complete = result.isComplete(); h.Complete {
		h.CountedUntil = end
	}
	return h, result.isExpensive(), err
}
