package upgradetest

import (
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// createDeadLetter lets the released code dead-letter m, and returns m with its ID.
func (f fixture) createDeadLetter(t *testing.T, m message, reason string) message {
	t.Helper()
	releasedCLI.scheduleMessages(t, f.releasedURL, m)
	received := releasedCLI.receiveMessages(t, f.releasedURL, "--dead-letter", reason)
	require.Len(t, received, 1)
	m.ID = received[0].ID
	return m
}

// quarantineMessage lets the released code move m to the quarantine queue.
// The ready queue must be empty.
func (f fixture) quarantineMessage(t *testing.T, m message) {
	t.Helper()
	const quarantineThreshold = 5
	readyQueue := "delayq1.ready." + f.queueName
	releasedCLI.scheduleMessages(t, f.releasedURL, m)
	// To the broker, a connection that closes with an unacknowledged message is a consumer crash.
	for range quarantineThreshold {
		waitForMessageCount(t, readyQueue, 1)
		connection := dialBroker(t)
		channel, err := connection.Channel()
		require.NoError(t, err)
		_, found, err := channel.Get(readyQueue, false)
		require.NoError(t, err)
		require.True(t, found)
		require.NoError(t, connection.Close())
	}
	// A receiver that cannot write its output quarantines the message and leaves it unsettled.
	readOnlyFile, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer readOnlyFile.Close()
	command := releasedCLI.newCommand(t, f.releasedURL, "receive", "--count", "1")
	command.Stdout = readOnlyFile
	require.Error(t, command.Run())
	waitForMessageCount(t, "delayq1.trial."+f.queueName, 1)
	waitForMessageCount(t, readyQueue, 0)
}

// getExpectedWaiting returns -1 if the messages wait in the plugin, where Stats cannot count them.
func (f fixture) getExpectedWaiting(count int) int {
	if f.releasedScheme == pluginScheme {
		return -1
	}
	return count
}

func TestStoredMessagesInEveryState(t *testing.T) {
	runOnUpgradePaths(t, func(t *testing.T, f fixture) {
		deadLetters := []message{
			f.createDeadLetter(t, newMessage("dead letter", dueNow), "status 503"),
			f.createDeadLetter(t, newKeyedMessage("keyed dead letter", dueNow), "card declined"),
		}
		reasons := []string{"status 503", "card declined"}
		quarantined := newKeyedMessage("quarantined", dueNow)
		f.quarantineMessage(t, quarantined)

		now := time.Now()
		due := now.Add(setupDelay)
		ready := []message{newMessage("ready", dueNow), newKeyedMessage("ready, keyed", dueNow)}
		readyCancelled := []message{newKeyedMessage("ready, cancelled before", dueNow), newKeyedMessage("ready, cancelled after", dueNow)}
		waiting := []message{newMessage("waiting", due), newKeyedMessage("waiting, keyed", due)}
		waitingSuperseded := []message{
			newKeyedMessage("cancelled before", due), newKeyedMessage("cancelled after", due),
			newKeyedMessage("replaced before", due), newKeyedMessage("replaced after", due),
		}
		waitingForDays := []message{newMessage("days", now.Add(longDelay)), newKeyedMessage("days, keyed", now.Add(longDelay))}
		releasedReplacement, currentReplacement := newMessage("released replacement", due), newMessage("current replacement", due)
		releasedReplacement.Key, currentReplacement.Key = "replaced before", "replaced after"

		releasedCLI.scheduleMessages(t, f.releasedURL, slices.Concat(ready, readyCancelled, waiting, waitingSuperseded, waitingForDays)...)
		releasedCLI.scheduleMessages(t, f.releasedURL, releasedReplacement)
		releasedCLI.runCommand(t, f.releasedURL, "cancel", "ready, cancelled before", "cancelled before")

		queue := openQueue(t, f.currentURL)
		require.NoError(t, queue.Cancel(newContext(t, operationTimeout), "ready, cancelled after", "cancelled after"))
		// The counts of a broker include cancelled messages.
		assertStats(t, queue, delayq.Stats{
			Waiting: f.getExpectedWaiting(len(waiting) + len(waitingSuperseded) + len(waitingForDays) + 1),
			Ready:   len(ready) + len(readyCancelled) + 1,
			Dead:    len(deadLetters),
		})
		scheduleMessage(t, queue, currentReplacement)
		requireDeliveries(t, queue, slices.Concat(ready, waiting, []message{quarantined, releasedReplacement, currentReplacement})...)

		// A listing leaves the dead letters in the queue. The second one redrives them.
		for _, redrive := range []bool{false, true} {
			assertStats(t, queue, delayq.Stats{Waiting: f.getExpectedWaiting(len(waitingForDays)), Dead: len(deadLetters)})
			for index, expected := range deadLetters {
				delivery, err := queue.Dead().Receive(newContext(t, maxLateness))
				require.NoError(t, err, "expected %q", expected.Body)
				assertJob(t, expected, delivery.Job)
				assert.Equal(t, reasons[index], delivery.Reason)
				if redrive {
					require.NoError(t, delivery.Retry(newContext(t, operationTimeout), 0))
				}
			}
			require.NoError(t, queue.Close())
			queue = openQueue(t, f.currentURL)
		}
		requireDeliveries(t, queue, deadLetters...)
		assertStats(t, queue, delayq.Stats{Waiting: f.getExpectedWaiting(len(waitingForDays))})
	})
}

// offsetClock is the real clock plus a constant offset.
type offsetClock struct {
	clock.Clock
	offset time.Duration
}

func (c offsetClock) Now() time.Time                  { return c.Clock.Now().Add(c.offset) }
func (c offsetClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
func (c offsetClock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

func TestMessagesWaitingForDays(t *testing.T) {
	f := newFixture(t, upgradePaths["rabbit"])
	// The policy makes each TTL queue release its messages after 200 ms instead of hours.
	_, err := sharedNode.Ctl("set_policy", "--apply-to", "queues", f.queueName,
		`^delayq1\.rung-.*\.`+regexp.QuoteMeta(f.queueName)+"$", `{"message-ttl":200}`)
	require.NoError(t, err)

	due := time.Now().Add(longDelay)
	expected := []message{newMessage("unkeyed", due), newKeyedMessage("keyed", due)}
	cancelled := []message{newKeyedMessage("cancelled before", due), newKeyedMessage("cancelled after", due)}
	releasedCLI.scheduleMessages(t, f.releasedURL, slices.Concat(expected, cancelled)...)
	releasedCLI.runCommand(t, f.releasedURL, "cancel", "cancelled before")
	readyQueue := "delayq1.ready." + f.queueName
	waitForMessageCount(t, readyQueue, len(expected)+len(cancelled))

	// A receiver on the real clock gets the messages days early, and must republish them.
	queue := openQueue(t, f.currentURL)
	requireNoDelivery(t, queue)
	require.NoError(t, queue.Cancel(newContext(t, operationTimeout), "cancelled after"))
	require.NoError(t, queue.Close())
	waitForMessageCount(t, readyQueue, 0)

	queue = openQueue(t, f.currentURL, delayq.WithClock(offsetClock{clock.New(), time.Until(due) - quietPeriod}))
	requireDeliveries(t, queue, expected...)
	assertStats(t, queue, delayq.Stats{})
}
