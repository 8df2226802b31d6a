package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"

	"github.com/delayq/delayq/internal/simbroker"
)

const (
	sampleFile   = "../../examples/messages.jsonl"
	sampleOutput = `0 s: a time in the past is due now
0.5 s: a short delay never waits for a long one
{"at":"1.5 s","note":"a body can be any JSON value"}
2 s: the reminder, moved from 1 s by its key
3 s: scheduled first, and out last
`
)

// startTime is later than the past due time in sampleFile. A mock clock starts in 1970, and synctest
// in 2000.
var startTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestRunPrintsEachLineWhenDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := clock.NewMock()
		mock.Set(startTime)
		cli := newCLIRunner(t, "")
		cli.clock = mock
		p := cli.startCommand("run", sampleFile)
		countLinesAt := func(d time.Duration) int {
			synctest.Wait()
			mock.Set(startTime.Add(d))
			synctest.Wait()
			return strings.Count(p.stdout.String(), "\n")
		}
		assert.Equal(t, 1, countLinesAt(0))
		for i, ms := range []time.Duration{500, 1500, 2000, 3000} {
			assert.Equal(t, i+1, countLinesAt(ms*time.Millisecond-1))
			assert.Equal(t, i+2, countLinesAt(ms*time.Millisecond))
		}
		assert.Equal(t, sampleOutput, p.requireExit(exitOK))
	})
}

func TestRunOutputIsIdenticalOnEveryBackend(t *testing.T) {
	const file = `{"after":"10h","body":"last"}
{"key":"k","body":"replaced while due"}
{"after":"1ms","body":"second"}
{"body":"first\u001b[2J"}
{"after":"9h","key":"k","body":"replaced"}
{"after":"1m","key":"k","header":{"a":"b"},"body":"tie 1"}
{"after":"60s","body":"tie 2"}
`
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		assert.Equal(t, "\"first\\x1b[2J\"\nsecond\ntie 1\ntie 2\nlast\n", cli.withStdin(file).requireSuccess("run"))
		assert.Equal(t, cli.withStdin(file).requireSuccess("run", "--json", "--url", "memory://"), cli.withStdin(file).requireSuccess("run", "--json"))
	})
}

func TestRunLeavesBrokerUnchanged(t *testing.T) {
	const file = `{"key":"k","body":"temporary"}` + "\n" + `{"after":"1h","body":"later"}`
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		cli.requireSuccess("schedule", "--key", "k", "--body", "existing")
		time.Sleep(time.Minute)
		before := sim.Queues()

		assert.Equal(t, "temporary\nlater\n", cli.withStdin(file).requireSuccess("run"))
		assert.Equal(t, before, sim.Queues(), "after a whole run")

		p := cli.withStdin(file).startCommand("run")
		time.Sleep(time.Minute)
		p.interrupt()
		assert.Equal(t, "temporary\n", p.requireExit(exitInterrupted))
		assert.Equal(t, before, sim.Queues(), "after an interrupt")

		brokenOutput := cli.withStdin(file)
		brokenOutput.stdout = brokenPipe{}
		brokenOutput.requireFailure(exitFailed, "run")
		assert.Equal(t, before, sim.Queues(), "after a closed pipe")

		assert.Equal(t, "existing\n", cli.requireSuccess("receive", "-n", "1"))
	})
}

func TestRunReportsInvalidLineBeforePrinting(t *testing.T) {
	p := newCLIRunner(t, "").withStdin("{\"body\":\"a\"}\n\n{\"after\":\"4000d\"}\n").startCommand("run")
	assert.Empty(t, p.requireExit(exitUsage))
	assert.Contains(t, p.stderr.String(), "line 3: invalid: delay of 4000 days is over the limit")
}

func TestRunOnNoInput(t *testing.T) {
	assert.Empty(t, newCLIRunner(t, "").withStdin("\n").requireSuccess("run"))
}

func TestInterruptEndsABlockedRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdinReader, stdinWriter := io.Pipe()
		defer stdinWriter.Close()
		cli := newCLIRunner(t, "")
		cli.stdin = stdinReader
		p := cli.startCommand("run")
		synctest.Wait()
		p.interrupt()
		assert.Empty(t, p.requireExit(exitInterrupted))
	})
}
