package delayq_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/simbroker"
	_ "github.com/delayq/delayq/sqlite"
)

func TestNextOccurrences(t *testing.T) {
	after := time.Date(2027, time.January, 7, 12, 0, 0, 5e8, time.FixedZone("", -3600)) // a Thursday, 13:00 UTC
	for expression, expected := range map[string]string{
		"0 9 * * *":                        "2027-01-08T09:00:00Z 2027-01-09T09:00:00Z",
		"CRON_TZ=Asia/Shanghai\t0 9 * * *": "2027-01-08T09:00:00+08:00 2027-01-09T09:00:00+08:00",
		" CRON_TZ=Asia/Kathmandu @daily ":  "2027-01-08T00:00:00+05:45 2027-01-09T00:00:00+05:45",
		"10-50/20 13 * * *":                "2027-01-07T13:10:00Z 2027-01-07T13:30:00Z",
		"0 0 * feb,MAR Mon-Fri":            "2027-02-01T00:00:00Z 2027-02-02T00:00:00Z",
		"0 0 13 * FRI":                     "2027-01-08T00:00:00Z 2027-01-13T00:00:00Z",
		"0 0 31 2 7":                       "2027-02-07T00:00:00Z 2027-02-14T00:00:00Z",
		"0 0 29 2 *":                       "2028-02-29T00:00:00Z 2032-02-29T00:00:00Z",
		"@hourly":                          "2027-01-07T14:00:00Z 2027-01-07T15:00:00Z",
		"@weekly":                          "2027-01-10T00:00:00Z 2027-01-17T00:00:00Z",
		"@every 90s":                       "2027-01-07T13:01:30Z 2027-01-07T13:03:00Z",
	} {
		instants, err := delayq.NextOccurrences(expression, after, 2)
		require.NoError(t, err, expression)
		assert.Equal(t, expected, instants[0].Format(time.RFC3339Nano)+" "+instants[1].Format(time.RFC3339Nano), expression)
	}
	for _, count := range []int{-1, 100_001} {
		_, err := delayq.NextOccurrences("@daily", after, count)
		require.ErrorIs(t, err, delayq.ErrInvalid)
	}
}

func TestInvalidCronErrorNamesTheCause(t *testing.T) {
	for expression, expected := range map[string]string{
		"":                                "expected 5 fields",
		"CRON_TZ=UTC":                     "found 0",
		"0 0 9 * * *":                     "found 6",
		"60 * * * *":                      "above maximum",
		"*/0 * * * *":                     "positive",
		"0 0 31 2 *":                      "never occurs",
		", * * * *":                       "not a list",
		"*-5 * * * *":                     "not a list",
		"CRON_TZ=UTC TZ=UTC * * * *":      "not a list",
		"TZ=UTC @daily":                   "CRON_TZ=",
		"CRON_TZ= @daily":                 "not an IANA time zone",
		"CRON_TZ=EST @daily":              "abbreviations",
		"CRON_TZ=localtime @daily":        "not an IANA time zone",
		"CRON_TZ=Asia//Shanghai @daily":   "not an IANA time zone",
		"CRON_TZ=Local @daily":            "differs between hosts",
		"@reboot":                         "@hourly",
		"@daily 9":                        "only one of",
		"@every":                          "whole seconds",
		"@every 1500ms":                   "whole seconds",
		"@every -1h":                      "whole seconds",
		"@every 90000h":                   "10 years",
		"\x1b[2J * * * *":                 `"\x1b[2J`,
		strings.Repeat("1,", 128) + "1 *": "limit of 255 bytes",
	} {
		_, err := delayq.NextOccurrences(expression, time.Unix(0, 0), 0)
		require.ErrorIs(t, err, delayq.ErrInvalid, expression)
		require.ErrorContains(t, err, expected)
		require.NotContains(t, err.Error(), "\x1b")
	}
}

func TestZoneDatabaseIsLinked(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, strings.Fields(string(output)), "time/tzdata")
}

// slowClock is behind the clock of the test by lag.
type slowClock struct {
	clock.Clock
	lag time.Duration
}

func (c slowClock) Now() time.Time                  { return c.Clock.Now().Add(-c.lag) }
func (c slowClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
func (c slowClock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

// The conformance suite gives every handle the same clock, and so does the memory backend.
func TestReplicasWithSkewedClocksRunEachInstantOnce(t *testing.T) {
	for _, scheme := range []string{"sqlite", "amqp", "amqp+plugin"} {
		runWithSynctest(t, scheme, func(t *testing.T) {
			sim := simbroker.New(clock.New(), simbroker.WithPlugin())
			defer sim.Close()
			url := scheme + "://sim/"
			if scheme == "sqlite" {
				url = "sqlite:" + filepath.Join(t.TempDir(), "queue.db")
			}
			time.Sleep(30 * time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			keys := make(chan string, 100)
			var replicas sync.WaitGroup
			for _, lag := range []time.Duration{0, 2 * time.Second, 4 * time.Second} {
				q, err := delayq.Open(ctx, url, delayq.WithClock(slowClock{clock.New(), lag}), delayq.WithLogger(discardLogger), topology.WithDialer(sim.Dial))
				require.NoError(t, err)
				defer q.Close()
				m := delayq.Message{Key: "k", Cron: "* * * * *", Body: []byte(lag.String())}
				require.NoError(t, q.Schedule(ctx, m))
				replicas.Go(func() {
					assert.NoError(t, delayq.Worker{Handler: func(_ context.Context, job delayq.Job) error {
						keys <- job.Key
						time.Sleep(time.Millisecond)
						return nil
					}}.Run(ctx, q))
				})
				replicas.Go(func() { // as after a restart, when another clock has passed the instant and this one has not
					for time.Sleep(31 * time.Second); ctx.Err() == nil; time.Sleep(time.Minute) {
						assert.NoError(t, q.Schedule(ctx, m))
					}
				})
			}
			replicas.Wait()
			close(keys)
			var actual []string
			for key := range keys {
				actual = append(actual, strings.TrimPrefix(key, "k@2000-01-01T"))
			}
			require.Equal(t, []string{"00:01:00Z", "00:02:00Z", "00:03:00Z", "00:04:00Z", "00:05:00Z"}, actual)
		})
	}
}
