package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
	"github.com/delayq/delayq/internal/simbroker"
)

// runEndToEndScenario schedules, cancels, receives, dead-letters, lists and redrives, with one command
// for each operation.
func runEndToEndScenario(t *testing.T, cli cliRunner) {
	receiver := cli.startCommand("receive", "--dead-letter", "card declined")
	cli.requireSuccess("schedule", "--after", "4s", "--key", "order-1", "--body", "paid in time")
	cli.requireSuccess("cancel", "order-1")
	cli.requireSuccess("schedule", "--after", "4s", "--key", "order-2", "-H", "tenant=acme", "--body", "not paid")
	require.Equal(t, "not paid\n", receiver.requireExit(exitOK))

	assert.Regexp(t, `reason +card declined\n +key +order-2\n +header +tenant=acme\n +body +not paid\n`, cli.requireSuccess("dead", "list"))
	deadLetters := decodeLines[jsonmessage.Record](t, cli.requireSuccess("dead", "list", "--json"))
	require.Len(t, deadLetters, 1)

	assert.Equal(t, "redriven 1 message\n", cli.requireSuccess("dead", "redrive", deadLetters[0].ID.String()))
	redriven := decodeLines[jsonmessage.Record](t, cli.requireSuccess("receive", "-n", "1", "--wait", "20s", "--json"))
	assert.Equal(t, deadLetters[0].ID, redriven[0].ID)
	assert.Equal(t, "not paid", redriven[0].Body)
	assert.Empty(t, cli.requireSuccess("dead", "list"))
}

func TestEndToEndScenario(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) { runEndToEndScenario(t, cli) })
}

// runOnSimulatedRabbit is runSimulated for tests that do not depend on how the broker delays a message.
func runOnSimulatedRabbit(t *testing.T, f func(*testing.T, cliRunner, *simbroker.Broker)) {
	runSimulated(t, "amqp", f)
}

func TestScheduleSendsNothingFromInvalidFile(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		file := strings.Repeat("{}\n", 2*maxBatchMessages) + `{"after":5}`
		assert.Contains(t, cli.withStdin(file).requireFailure(exitUsage, "schedule"), fmt.Sprintf(`line %d: "after": 5 has no unit`, 2*maxBatchMessages+1))
		assert.Empty(t, sim.Queues())
	})
}

func TestScheduleFromAFileAndAPipe(t *testing.T) {
	const file = "\ufeff{\"after\":\"2m\",\"body\":\"b\"}\r\n\r\n{\"after\":\"1m\",\"body\":\"a\"}"
	path, tempDirectory := filepath.Join(t.TempDir(), "in.jsonl"), t.TempDir()
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	t.Setenv("TMPDIR", tempDirectory)
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		assert.Equal(t, "scheduled 2 messages\n", cli.requireSuccess("schedule", path))
		assert.JSONEq(t, `{"scheduled":2}`, cli.withStdin(file).requireSuccess("schedule", "--json"))
		assert.Empty(t, cli.requireSuccess("receive", "--wait", "0"))
		assert.Equal(t, "a\na\nb\nb\n", cli.requireSuccess("receive", "--wait", "5m"))
	})
	left, err := os.ReadDir(tempDirectory)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestBinaryBodySurvivesARoundTrip(t *testing.T) {
	body := []byte("\xff\xfe") // must not be interpreted as a byte-order mark
	for b := range 256 {
		body = append(body, byte(b))
	}
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.withStdin(string(body)).requireSuccess("schedule", "--body-file", "-", "--key", "k")
		cli.withStdin(cli.requireSuccess("receive", "-n", "1", "--json")).requireSuccess("schedule")
		assert.Equal(t, string(body), cli.requireSuccess("receive", "--raw"))
	})
}

func TestReceiveAcksOnlyWhatItWrote(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.withStdin(`{"body":"a"}` + "\n" + `{"body":"b"}`).requireSuccess("schedule")
		brokenOutput := cli
		brokenOutput.stdout = brokenPipe{}
		assert.Contains(t, brokenOutput.requireFailure(exitFailed, "receive"), "closed pipe")

		assert.Equal(t, "a\n", cli.requireSuccess("receive", "-n", "1"))
		assert.Equal(t, "b\n", cli.startCommand("receive", "-n", "2", "--wait", "1m").requireExit(exitNotFound))
	})
}

func TestInterruptEndsReceiveAndWatchSuccessfully(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.requireSuccess("schedule", "--after", "50s", "--body", "a")
		receive, watch := cli.startCommand("receive"), cli.startCommand("stats", "--watch", "--interval", "1m", "--json")
		time.Sleep(90 * time.Second)
		receive.interrupt()
		watch.interrupt()
		assert.Equal(t, "a\n", receive.requireExit(exitOK))
		samples := decodeLines[statsSample](t, watch.requireExit(exitOK))
		require.Len(t, samples, 2)
		assert.Equal(t, []int{1, 0}, []int{*samples[0].Waiting, *samples[1].Waiting})
	})
}

func TestPluginCannotCountWaiting(t *testing.T) {
	runSimulated(t, "amqp+plugin", func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.requireSuccess("provision")
		assert.Regexp(t, `waiting unknown +ready 0 +dead 0 +consumers 0 +overdue none\n`, cli.requireSuccess("stats"))
		assert.Contains(t, cli.requireSuccess("stats", "--json"), `"waiting":null`)
	})
}

// createDeadLetters dead-letters one message for each key, in order.
func (cli cliRunner) createDeadLetters(keys ...string) {
	cli.t.Helper()
	for _, key := range keys {
		cli.requireSuccess("schedule", "--key", key, "--body", key)
		cli.requireSuccess("receive", "--dead-letter", "no\x1b[2J")
	}
}

func (cli cliRunner) listDeadKeys(flags ...string) []string {
	cli.t.Helper()
	return cli.listKeys(append([]string{"dead", "list"}, flags...)...)
}

func TestDeadListDoesNotConsumeMessages(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.createDeadLetters("a", "b", "c")
		for range 30 { // more than RabbitMQ's default delivery limit
			require.Equal(t, []string{"a", "b"}, cli.listDeadKeys("-n", "2"))
			require.Equal(t, []string{"a", "b", "c"}, cli.listDeadKeys())
		}
		assert.Contains(t, cli.requireSuccess("dead", "list"), `"no\x1b[2J"`)
	})
}

func TestRedriveAndPurgeSettleOnlySelectedMessages(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.createDeadLetters("a", "b", "c", "d")
		assert.Equal(t, "purged 1 message\n", cli.requireSuccess("dead", "purge", "--key", "b"))
		assert.Contains(t, cli.requireFailure(exitNotFound, "dead", "purge", "--key", "b"), `no dead message has the key "b"`)
		assert.JSONEq(t, `{"redriven":1}`, cli.requireSuccess("dead", "redrive", "--key", "c", "--after", "1h", "--json"))
		assert.Equal(t, []string{"a", "d"}, cli.listDeadKeys())
		assert.Empty(t, cli.requireSuccess("receive", "--wait", "59m"))
		assert.Equal(t, "c\n", cli.requireSuccess("receive", "--wait", "2m"))
		assert.Equal(t, "purged 2 messages\n", cli.requireSuccess("dead", "purge", "--all"))
		assert.Empty(t, cli.listDeadKeys())
	})
}

func TestRedriveNeverReplacesANewerMessage(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.createDeadLetters("a", "b", "c")
		cli.requireSuccess("schedule", "--key", "a", "--after", "1h", "--body", "newer")
		out := cli.requireFailure(exitRefused, "dead", "redrive", "--all")
		assert.Contains(t, out, "redriven 2 messages")
		assert.Contains(t, out, `a newer message has its key "a"`)
		assert.Equal(t, []string{"a"}, cli.listDeadKeys())
		assert.Equal(t, "b\nc\nnewer\n", cli.requireSuccess("receive", "--wait", "2h"))
	})
}

func TestRedriveOfKeyDeadLetteredTwice(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		for _, body := range []string{"old", "new"} {
			cli.requireSuccess("schedule", "--key", "k", "--body", body)
			cli.requireSuccess("receive", "--dead-letter", "no")
		}
		out := cli.requireFailure(exitRefused, "dead", "redrive", "--all")
		assert.Contains(t, out, `an older dead letter with its key "k" was just redriven`)
		assert.NotContains(t, out, "purge")
		assert.Equal(t, "old\n", cli.requireSuccess("receive", "--wait", "1m"))
		cli.requireSuccess("dead", "redrive", "--all")
		assert.Equal(t, "new\n", cli.requireSuccess("receive", "--wait", "1m"))
	})
}

func TestDeadListIsNotTruncatedByMaxBytes(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.withStdin(strings.Repeat(`{"body":"`+strings.Repeat("x", 1000)+"\"}\n", 600)).requireSuccess("schedule")
		cli.requireSuccess("receive", "-n", "600", "--dead-letter", "no")
		assert.Len(t, cli.withParameters("max_bytes=4KiB").listDeadKeys(), 600)
		assert.Contains(t, cli.requireSuccess("dead", "list", "-n", "1"), "x... (1,000 bytes)")
	})
}

func TestPurgeAllPromptsOnTerminal(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.createDeadLetters("a", "b")
		cli.isInteractive = true
		for _, answer := range []string{"", "\n", "n\n", "yesterday\n"} {
			assert.Contains(t, cli.withStdin(answer).requireFailure(exitRefused, "dead", "purge", "--all"), "discard 2 dead letters? [y/N]")
		}
		assert.Equal(t, "purged 2 messages\n", cli.withStdin("Y\n").requireSuccess("dead", "purge", "--all"))
		cli.createDeadLetters("c", "d")
		assert.Equal(t, "purged 1 message\n", cli.requireSuccess("dead", "purge", "--key", "c"))
		assert.Equal(t, "purged 1 message\n", cli.requireSuccess("dead", "purge", "--all", "--yes"))
	})
}

func TestDeadListIsNeverSilentlyTruncated(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.withStdin(strings.Repeat("{}\n", 600)).requireSuccess("schedule")
		cli.requireSuccess("receive", "-n", "600", "--dead-letter", "no")
		assert.Regexp(t, "the list is incomplete.*max_unacked", cli.withParameters("max_unacked=500").requireFailure(exitPartial, "dead", "list"))
	})
}

func TestLostLeaseIsNotReportedAsKeyInUse(t *testing.T) {
	for _, keyWasRedriven := range []bool{false, true} {
		assert.Contains(t, describeStaleError(delayq.ErrStale, "k", keyWasRedriven), "lease expired")
		assert.Contains(t, describeStaleError(delayq.ErrKeyInUse, "k", keyWasRedriven), `its key "k"`)
	}
}
