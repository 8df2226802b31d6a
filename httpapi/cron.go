package httpapi

import (
	"github.com/delayq/delayq"
)

const defaultOccurrenceCount, maxOccurrenceCount = 5, 100

func (h *Handler) listOccurrences(c *call) error {
	count := c.query.getInteger("count", defaultOccurrenceCount, 1, maxOccurrenceCount)
	from := c.query.getValue("from", h.queues[0].getTime(), parseBound)
	if c.query.err != nil {
		return c.query.err
	}
	instants, err := delayq.NextOccurrences(c.query.values.Get("expression"), from, count)
	if err != nil {
		return newFieldProblem("expression", "%s", describeError(err))
	}
	for i, instant := range instants {
		if instants[i] = instant.UTC(); instants[i].Year() > 9999 {
			return newFieldProblem("from", "the instants are after the year 9999")
		}
	}
	return c.writeJSON(map[string]any{"instants": instants})
}
