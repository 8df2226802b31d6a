package main

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/jsonmessage"
	"github.com/delayq/delayq/internal/simbroker"
)

func TestScheduleCronAndType(t *testing.T) {
	runSimulated(t, "amqp", func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		args := []string{"schedule", "--cron", "CRON_TZ=Asia/Shanghai 0 9 * * *", "--key", "digest", "--type", "email", "--body", "b"}
		expected := "scheduled 1 recurring message, next due:\n  2000-01-01T09:00:00+08:00\n  2000-01-02T09:00:00+08:00\n" +
			"  2000-01-03T09:00:00+08:00\n  2000-01-04T09:00:00+08:00\n  2000-01-05T09:00:00+08:00\n"
		assert.Equal(t, expected, cli.requireSuccess(args...))
		time.Sleep(time.Hour)
		assert.Equal(t, expected, cli.requireSuccess(args...), "the due time is kept")
		result := decodeLines[scheduleResult](t, cli.requireSuccess(append(args, "--json")...))[0]
		assert.Equal(t, []any{1, result.Due, 5}, []any{result.Scheduled, result.NextOccurrences[0], len(result.NextOccurrences)})

		cli.withStdin(`{"key":"poll","cron":"@every 2h","type":"sync"}` + "\n" + `{"key":"once","after":"3h","type":"email"}`).requireSuccess("schedule")
		assert.Contains(t, cli.requireSuccess("get", "digest"), "\n  type    email\n  cron    CRON_TZ=Asia/Shanghai 0 9 * * *\n  next    2000-01-01T09:00:00+08:00\n")
		assert.Contains(t, cli.requireSuccess("list"), `poll  type="sync"  cron="@every 2h"`)
		assert.Equal(t, []string{"digest", "poll"}, cli.listKeys("list", "--recurring"))
		assert.Equal(t, []string{"digest", "once"}, cli.listKeys("list", "--type", "email"))

		before := cli.getRecord("poll")
		cli.withStdin(cli.requireSuccess("list", "--json")).requireSuccess("schedule")
		assert.Equal(t, before, cli.getRecord("poll"))

		received := decodeLines[jsonmessage.Record](t, cli.requireSuccess("receive", "--wait", "20s", "--json"))[0]
		assert.Equal(t, []string{"digest@2000-01-01T01:00:00Z", "email", ""}, []string{received.Key, received.Type, received.Cron})
	})
}

func TestInvalidCronUsage(t *testing.T) {
	runSimulated(t, "amqp", func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		for expected, args := range map[string][]string{
			"--cron needs --key": {"--cron", "@daily"},
			"--cron is empty":    {"--cron", "", "--key", "k"},
			"never occurs":       {"--cron", "0 0 31 2 *", "--key", "k"},
			"[after cron]":       {"--cron", "@daily", "--key", "k", "--after", "0s"},
		} {
			assert.Contains(t, cli.requireFailure(exitUsage, append([]string{"schedule", "--body", ""}, args...)...), expected)
		}
		assert.Contains(t, cli.withStdin(`{"key":"k","cron":"@daily","after":"0s"}`).requireFailure(exitUsage, "schedule"), `"cron" cannot be combined`)
		assert.Contains(t, cli.withStdin(`{"key":"k","cron":"@daily"}`).requireFailure(exitUsage, "run"), "would never exit")
	})
}

func TestMigratePreservesSchedules(t *testing.T) {
	runSimulated(t, "amqp", func(t *testing.T, broker cliRunner, _ *simbroker.Broker) {
		first, second := broker, broker
		first.url, second.url = "sqlite:"+filepath.Join(t.TempDir(), "a.db"), "sqlite:"+filepath.Join(t.TempDir(), "b.db")
		first.requireSuccess("schedule", "--cron", "@every 1h", "--key", "k", "--type", "t", "--body", "b")
		first.requireSuccess("reschedule", "k", "--after", "10m")
		expected := first.requireSuccess("get", "k")
		require.Contains(t, expected, "next    2000-01-01T00:10:00Z\n  next    2000-01-01T02:00:00Z")
		first.requireSuccess("migrate", "--from", first.url, "--to", second.url)
		assert.Equal(t, expected, second.requireSuccess("get", "k"))
		second.requireSuccess("migrate", "--from", second.url, "--to", broker.url)
		assert.Equal(t, expected, broker.requireSuccess("get", "k"))
		assert.Equal(t, []string{"k"}, broker.listKeys("list", "--recurring"))
	})
}
