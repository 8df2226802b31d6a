package keystream

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq/internal/amqp/keyindex"
)

func TestPlanRanges(t *testing.T) {
	for name, test := range map[string]struct {
		locations []keyindex.Location
		expected  [][]int
	}{
		"none":                 {nil, nil},
		"a small gap":          {[]keyindex.Location{{Offset: 40}, {Offset: 8}}, [][]int{{1, 0}}},
		"too many messages":    {[]keyindex.Location{{Offset: 41}, {Offset: 8}}, [][]int{{0}, {1}}},
		"too many bytes":       {[]keyindex.Location{{Offset: 1}, {Offset: 2, PositionKiB: 129}}, [][]int{{0}, {1}}},
		"the position wraps":   {[]keyindex.Location{{Offset: 1, PositionKiB: 1<<32 - 1}, {Offset: 2, PositionKiB: 1}}, [][]int{{0, 1}}},
		"order of first usage": {[]keyindex.Location{{Offset: 900}, {Offset: 1}, {Offset: 899}}, [][]int{{2, 0}, {1}}},
		"the range is full": {[]keyindex.Location{
			{Offset: 0}, {Offset: 1, PositionKiB: 128}, {Offset: 2, PositionKiB: 256},
			{Offset: 3, PositionKiB: 384}, {Offset: 4, PositionKiB: 512}, {Offset: 5, PositionKiB: 513},
		}, [][]int{{0, 1, 2, 3, 4}, {5}}},
	} {
		var entries []*keyindex.Entry
		for _, l := range test.locations {
			entries = append(entries, &keyindex.Entry{Offset: l.Offset, PositionKiB: l.PositionKiB})
		}
		var actual [][]int
		for _, r := range planRanges(entries) {
			actual = append(actual, r.indexes)
		}
		assert.Equal(t, test.expected, actual, name)
	}
}
