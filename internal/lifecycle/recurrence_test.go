package lifecycle_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/lifecycle"
)

func TestDecideAdvance(t *testing.T) {
	const minute, year = int64(time.Minute), 365 * 24 * 60
	for name, c := range map[string]struct {
		cron                        string
		instant, due, now           int64 // in minutes
		expectedKey                 string
		expectedDue, expectedNextAt int64
	}{
		"on time":            {"@hourly", 60, 60, 60, "k@1970-01-01T01:00:00Z", 60, 120},
		"late":               {"@hourly", 60, 60, 119, "k@1970-01-01T01:00:00Z", 60, 120},
		"one missed":         {"@hourly", 60, 60, 120, "k@1970-01-01T02:00:00Z", 120, 180},
		"a year missed":      {"* * * * *", 1, 1, year, "k@1971-01-01T00:00:00Z", year, year + 1},
		"a dense month":      {"* * * 1 *", 1, 1, year / 2, "k@1970-01-31T23:59:00Z", 31*24*60 - 1, year},
		"interval":           {"@every 7m", 3, 3, 30, "k@1970-01-01T00:24:00Z", 24, 31},
		"moved earlier":      {"@hourly", 120, 10, 70, "k@1970-01-01T02:00:00Z", 10, 180},
		"moved later":        {"@hourly", 60, 180, 180, "k@1970-01-01T01:00:00Z", 180, 240},
		"moved, then missed": {"@every 1h", 61, 10, 200, "k@1970-01-01T03:01:00Z", 181, 241},
	} {
		advance := lifecycle.DecideAdvance("k", lifecycle.Recurrence{Cron: c.cron, Instant: c.instant * minute, Due: c.due * minute}, c.now*minute)
		require.Equal(t, lifecycle.Advance{
			Next:          lifecycle.Recurrence{Cron: c.cron, Instant: c.expectedNextAt * minute, Due: c.expectedNextAt * minute},
			OccurrenceKey: c.expectedKey, OccurrenceDue: c.expectedDue * minute,
		}, advance, name)
	}
}

func TestUnknownZonePostponesTheSchedule(t *testing.T) {
	r := lifecycle.Recurrence{Cron: "CRON_TZ=Future/Zone @daily", Instant: 5, Due: 5}
	advance := lifecycle.DecideAdvance("k", r, 7)
	require.ErrorContains(t, advance.Err, "Future/Zone")
	r.Due = 7 + int64(10*time.Second)
	require.Equal(t, lifecycle.Advance{Next: r, Err: advance.Err}, advance)
}

// Users store these IDs to detect duplicates, so they must never change.
func TestOccurrenceIDIsStable(t *testing.T) {
	require.Equal(t, "ad8bbbd0e87071296d8255f46239429a", lifecycle.DeriveOccurrenceID("digest@2027-01-07T01:00:00Z").String())
}
