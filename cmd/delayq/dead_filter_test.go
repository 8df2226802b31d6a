package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/jsonmessage"
	"github.com/delayq/delayq/internal/simbroker"
)

func TestDeadLetterFilters(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		start := time.Now().UTC()
		for _, fields := range [][3]string{{"a", "tenant=acme", "status 503"}, {"b", "tenant=", "timeout"}, {"c", "region=eu", "status 500"}} {
			cli.requireSuccess("schedule", "--key", fields[0], "-H", fields[1], "--body", "x")
			cli.requireSuccess("receive", "--dead-letter", fields[2])
			time.Sleep(time.Hour)
		}
		records := decodeLines[jsonmessage.Record](t, cli.requireSuccess("dead", "list", "--json"))
		assert.WithinDuration(t, start.Add(time.Hour), records[1].DeadLetteredAt, 10*time.Second)
		secondTime := records[1].DeadLetteredAt.Format(time.RFC3339Nano)
		for flags, expected := range map[string][]string{
			"--reason status":               {"a", "c"},
			"--reason status -n 1":          {"a"},
			"--reason status --since 150m":  {"c"},
			"-H tenant=":                    {"b"},
			"-H tenant=acme -H region=eu":   nil,
			"--key c --key b":               {"b", "c"},
			"--since " + secondTime:         {"b", "c"},
			"--before " + secondTime:        {"a"},
			"--cursor " + records[0].Cursor: {"b", "c"},
		} {
			assert.Equal(t, expected, cli.listDeadKeys(strings.Fields(flags)...), flags)
		}
		assert.Contains(t, cli.requireFailure(exitNotFound, "dead", "purge", "--key", "a", "--reason", "timeout"), `matches the filters has the key "a"`)
		assert.Equal(t, "redriven 1 message\n", cli.requireSuccess("dead", "redrive", "--all", "-H", "region=eu"))
		cli.isInteractive = true
		assert.Contains(t, cli.withStdin("y\n").requireFailure(exitOK, "dead", "purge", "--reason", "status"), "discard 1 dead letter?")
		assert.Equal(t, []string{"b"}, cli.listDeadKeys())
	})
}

func TestPurgeKeepsMessageDeadLetteredDuringPrompt(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		cli.createDeadLetters("a")
		interactive := cli
		stdin, answer := io.Pipe()
		interactive.stdin, interactive.isInteractive = stdin, true
		purge := interactive.startCommand("dead", "purge", "--all")
		synctest.Wait()
		require.Contains(t, purge.stderr.String(), "discard 1 dead letter?")
		cli.createDeadLetters("b")
		_, err := io.WriteString(answer, "y\n")
		require.NoError(t, err)
		require.NoError(t, answer.Close())
		assert.Equal(t, "purged 1 message\n", purge.requireExit(exitOK))
		assert.Equal(t, []string{"b"}, cli.listDeadKeys())
	})
}
