package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/jsonmessage"
	"github.com/delayq/delayq/internal/simbroker"
)

func (cli cliRunner) getRecord(key string) jsonmessage.Record {
	cli.t.Helper()
	return decodeLines[jsonmessage.Record](cli.t, cli.requireSuccess("get", key, "--json"))[0]
}

// listKeys runs a listing command and returns the keys that it prints.
func (cli cliRunner) listKeys(args ...string) (keys []string) {
	cli.t.Helper()
	for _, r := range decodeLines[jsonmessage.Record](cli.t, cli.requireSuccess(append(args, "--json")...)) {
		keys = append(keys, r.Key)
	}
	return keys
}

// runInspectionScenario runs get, list, reschedule, schedule --if-absent, cancel and the dead-letter filters.
func runInspectionScenario(t *testing.T, cli cliRunner) {
	cli.withStdin(`{"key":"order-1","after":"1h","header":{"tenant":"acme"},"body":"first"}
		{"key":"push-1","after":"2h"}`).requireSuccess("schedule")
	original := cli.getRecord("order-1")
	assert.Equal(t, delayq.StateWaiting, original.State)
	assert.Contains(t, cli.requireSuccess("schedule", "--key", "order-1", "--if-absent", "--body", "second"), "scheduled 0 messages")
	cli.withStdin(`{"key":"order-1","if_absent":true}` + "\n" + `{"key":"push-2","after":"3h","if_absent":true}`).requireSuccess("schedule")

	cli.requireSuccess("reschedule", "order-1", "--by", "90m")
	expected := original
	expected.Due = original.Due.Add(90 * time.Minute)
	assert.Equal(t, expected, cli.getRecord("order-1"))
	assert.Equal(t, []string{"push-1", "order-1", "push-2"}, cli.listKeys("list"))

	assert.Equal(t, "cancelled 2 keys\n  live      push-1\n  not live  other\n", cli.requireSuccess("cancel", "push-1", "other"))
	assert.Contains(t, cli.requireFailure(exitKeyNotLive, "reschedule", "push-1", "--now"), `"push-1": the key has no live message`)

	cli.requireSuccess("reschedule", "order-1", "--now")
	received := decodeLines[jsonmessage.Record](t, cli.requireSuccess("receive", "--dead-letter", "status 503", "--wait", "20s", "--json"))[0]
	assert.Equal(t, []any{original.ID, "first"}, []any{received.ID, received.Body})
	cli.requireFailure(exitKeyNotLive, "get", "order-1")
	assert.Equal(t, []string{"order-1"}, cli.listDeadKeys("--reason", "503", "-H", "tenant=acme", "--since", "10m"))
	assert.Equal(t, "purged 0 messages\n", cli.requireSuccess("dead", "purge", "--before", "10m"))
	assert.Equal(t, "redriven 1 message\n", cli.requireSuccess("dead", "redrive", "--reason", "503", "--after", "4h"))
	assert.Equal(t, []string{"push-2", "order-1"}, cli.listKeys("list"))
}

func TestInspectionScenario(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) { runInspectionScenario(t, cli) })
}

// runBacklogScenario requires doctor's warnings for a queue with an overdue message and no consumer, and
// their absence once a receiver runs.
func runBacklogScenario(t *testing.T, cli cliRunner) {
	cli.requireSuccess("schedule", "--key", "k", "--body", "late")
	readStats := func() statsSample { return decodeLines[statsSample](t, cli.requireSuccess("stats", "--json"))[0] }
	due := cli.getRecord("k").Due
	assert.Equal(t, &due, readStats().OldestOverdue)
	time.Sleep(time.Until(due.Add(11 * time.Second))) // doctor's threshold is 10 s
	results := cli.runDoctor(exitOK)
	if !cli.isOnSQLite() {
		assert.Equal(t, admin.Passed, results["alarm"].Status, results)
	}
	assert.Equal(t, []admin.Status{admin.Warned, admin.Warned}, []admin.Status{results["consumers"].Status, results["overdue"].Status}, results)
	assert.Regexp(t, `^1 ready, and the oldest was due \w+s ago$`, results["overdue"].Detail)

	receiver := cli.startCommand("receive")
	require.Eventually(t, func() bool { return *readStats().Ready == 0 }, operationTimeout, pollInterval)
	results = cli.runDoctor(exitOK)
	assert.Equal(t, []string{"1 connected", "no message is overdue"}, []string{results["consumers"].Detail, results["overdue"].Detail})
	receiver.interrupt()
	assert.Equal(t, "late\n", receiver.requireExit(exitOK))
}

func TestBacklogScenario(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) { runBacklogScenario(t, cli) })
}

func TestListFiltersAndPages(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.withStdin(`{"key":"a1"}
			{"key":"b1","at":"2000-01-02T01:00:00Z"}
			{"key":"a2","at":"2000-01-02T02:00:00Z"}
			{"key":"b2","at":"2000-01-02T02:00:00Z"}
			{"after":"1h"}`).requireSuccess("schedule")
		for flags, expected := range map[string][]string{
			"--key-prefix,b":    {"b1", "b2"},
			"--state,ready":     {"a1"},
			"--state,waiting":   {"b1", "a2", "b2"},
			"--state,in_flight": nil,
			"--state,dead":      nil,
			"--due-before,26h":  {"a1", "b1"},
			"--limit,1":         {"a1"},

			"--due-from,2000-01-02 10:00 Asia/Shanghai": {"a2", "b2"},
			"--due-before,0001-01-01T00:00:00Z":         nil,
		} {
			assert.Equal(t, expected, cli.listKeys(append([]string{"list"}, strings.Split(flags, ",")...)...), flags)
		}

		cursor := regexp.MustCompile(`--cursor (\S+)`).FindStringSubmatch(cli.requireFailure(exitOK, "list", "-n", "3"))[1]
		assert.Equal(t, cursor, decodeLines[jsonmessage.Record](t, cli.requireSuccess("list", "--json"))[2].Cursor)
		cli.requireSuccess("cancel", "a2")
		assert.Regexp(t, `^\S+  waiting    b2  \n$`, cli.requireFailure(exitOK, "list", "-n", "1", "--cursor", cursor))

		assert.Contains(t, cli.requireFailure(exitUsage, "dead", "list", "--cursor", cursor), "is not from a listing")
		assert.Contains(t, cli.requireFailure(exitUsage, "list", "--include-unkeyed"), "cannot browse")

		other := cli
		other.url += "2"
		other.withStdin(cli.requireSuccess("list", "--json")).requireSuccess("schedule")
		assert.Equal(t, cli.requireSuccess("list", "--state", "waiting"), other.requireSuccess("list", "--state", "waiting"))
	})
}

// slowWriter counts the writes, each of which takes one second.
type slowWriter struct{ writeCount int }

func (w *slowWriter) Write(p []byte) (int, error) {
	time.Sleep(time.Second)
	w.writeCount++
	return len(p), nil
}

func TestSlowOutputDoesNotTimeOutListing(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		var lines strings.Builder
		for i := range 300 { // more than one page
			fmt.Fprintf(&lines, "{\"key\":%d,\"after\":\"1h\"}\n", i)
		}
		cli.withStdin(lines.String()).requireSuccess("schedule")
		output := &slowWriter{}
		cli.stdout = output
		cli.requireSuccess("list", "--timeout", "5s")
		assert.Equal(t, 300, output.writeCount)
	})
}

func TestRescheduleFlags(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		now := time.Now().UTC()
		for flags, expectedDelay := range map[string]time.Duration{
			"--at,2000-01-02 08:00 Asia/Shanghai": 24 * time.Hour, "--at,1999-01-01T00:00Z": 0,
			"--after,2d": 48 * time.Hour, "--by,-15m": 45 * time.Minute, "--by,-2h": 0, "--by,0": time.Hour, "--now": 0,
		} {
			cli.requireSuccess("schedule", "--key", "k", "--after", "1h", "--body", "x")
			output := cli.requireSuccess(append([]string{"reschedule", "k", "--json"}, strings.Split(flags, ",")...)...)
			assert.Equal(t, []rescheduleResult{{1, now.Add(expectedDelay)}}, decodeLines[rescheduleResult](t, output), flags)
			assert.Equal(t, now.Add(expectedDelay), cli.getRecord("k").Due, flags)
		}
		cli.requireSuccess("reschedule", "k", "--after", "3000d")
		assert.Contains(t, cli.requireFailure(exitUsage, "reschedule", "k", "--by", "3000d"), "10 years")
		cli.requireFailure(exitKeyNotLive, "reschedule", "other", "--by", "1m")
	})
}

func TestIfAbsentFlagAppliesToEveryLine(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		assert.Contains(t, cli.requireSuccess("schedule", "--key", "a", "--if-absent", "--body", "old"), "scheduled 1 message")
		assert.Contains(t, cli.withStdin(`{"key":"b"}`+"\n{}").requireFailure(exitUsage, "schedule", "--if-absent"), "line 2")
		assert.Equal(t, "scheduled 2 messages, 2 of them only if the key was not live\n",
			cli.withStdin(`{"key":"a","body":"new"}`+"\n"+`{"key":"b","body":"new"}`).requireSuccess("schedule", "--if-absent"))
		assert.Equal(t, "old\nnew\n", cli.requireSuccess("receive", "--wait", "1m"))
	})
}

func TestRunAppliesIfAbsent(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		for _, url := range []string{"memory://", cli.url} {
			assert.Equal(t, "b2\na1\n", cli.withStdin(`{"key":"a","after":"2s","body":"a1","if_absent":true}
				{"key":"a","body":"a2","if_absent":true}
				{"key":"b","body":"b1","if_absent":true}
				{"key":"b","after":"1s","body":"b2"}
				{"key":"b","body":"b3","if_absent":true}`).requireSuccess("run", "--url", url))
		}
	})
}

func TestInspectionEscapesUserText(t *testing.T) {
	const key, escape = "k\xff\x1b[2J", "\x1b[2J"
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.requireSuccess("schedule", "--key", key, "-H", "h="+escape, "--body", escape+strings.Repeat("x", 300))
		assert.Contains(t, cli.requireSuccess("get", key), strings.Repeat("x", 300))
		for _, args := range [][]string{{"get", key}, {"list"}, {"cancel", key}} {
			output := cli.requireSuccess(args...)
			assert.Contains(t, output, `"k\xff\x1b[2J"`)
			assert.NotContains(t, output, "\x1b")
		}
		assert.NotContains(t, cli.requireFailure(exitKeyNotLive, "get", key), "\x1b")
		assert.JSONEq(t, `{"cancelled":2,"keys":[{"key_base64":"/w==","live":false},{"key":"k","live":false}]}`, cli.requireSuccess("cancel", "\xff", "k", "--json"))
	})
}

func TestTimesAreLocalOnlyOnTerminal(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		schedule := []string{"schedule", "--key", "k", "--body", "x", "--at", "2000-03-01 09:00 Asia/Shanghai"}
		assert.Equal(t, "scheduled 1 message, due 2000-03-01T09:00:00+08:00\n", cli.requireSuccess(schedule...))
		cli.terminalZone = time.FixedZone("", -5*60*60)
		const localTime = "2000-02-29 20:00:00 -05:00"
		for _, args := range [][]string{schedule, {"reschedule", "k", "--at", localTime}, {"get", "k"}, {"list"}} {
			assert.Contains(t, cli.requireSuccess(args...), localTime)
			assert.Contains(t, cli.requireSuccess(append(args, "--json")...), `"due":"2000-03-01T01:00:00Z"`)
		}
		cli.createDeadLetters("dead")
		assert.Contains(t, cli.requireSuccess("dead", "list"), "dead-lettered 1999-12-31 19:00:00 -05:00\n")
	})
}

// unreadableQueue fails every GetMessage.
type unreadableQueue struct{ delayq.Delayer }

func (unreadableQueue) GetMessage(context.Context, string) (delayq.MessageInfo, error) {
	return delayq.MessageInfo{}, assert.AnError
}

func TestCancelProceedsAfterFailedLookup(t *testing.T) {
	q, err := delayq.Open(t.Context(), "memory://")
	require.NoError(t, err)
	defer q.Close()
	require.NoError(t, q.Schedule(t.Context(), delayq.Message{Key: "k", After: time.Hour}))
	var stdout, stderr syncBuffer
	a := &app{clock: q.Clock(), timeout: time.Minute, stdout: &stdout, stderr: &stderr}
	require.NoError(t, a.cancelKeys(t.Context(), unreadableQueue{q}, []string{"k"}))
	assert.Equal(t, "cancelled 1 key\n  unknown   k\n", stdout.String())
	assert.Contains(t, stderr.String(), assert.AnError.Error())
	_, err = q.GetMessage(t.Context(), "k")
	assert.ErrorIs(t, err, delayq.ErrNotFound)
}
