package sqlite_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

// Each message is due before the previous one, so the listing's order is the reverse of the rows' order.
func TestListingContinuesAfterAShortPage(t *testing.T) {
	for name, c := range map[string]struct{ matchCount, bodyBytes, skippedCount int }{
		"byte limit": {matchCount: 5, bodyBytes: 3 << 20},
		"scan limit": {matchCount: 8200, skippedCount: 8200},
	} {
		t.Run(name, func(t *testing.T) {
			q, msgs := openQueue(t, sqlite.Config{Path: newPath(t)}), newBatch(c.matchCount+c.skippedCount, c.bodyBytes)
			for i := range msgs {
				if msgs[i].Key, msgs[i].After = fmt.Sprint("match-", i), 24*time.Hour-time.Duration(i)*time.Second; i >= c.matchCount {
					msgs[i].Key = fmt.Sprint("skipped-", i)
				}
			}
			require.NoError(t, q.Schedule(t.Context(), msgs...))
			index := c.matchCount
			for m, err := range q.ListMessages(t.Context(), delayq.Filter{KeyPrefix: "match-"}) {
				require.NoError(t, err)
				index--
				require.Equal(t, fmt.Sprint("match-", index), m.Key)
			}
			require.Zero(t, index)
		})
	}
}
