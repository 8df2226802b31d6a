package upgradetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReleasedProducerBesideCurrentReceiver(t *testing.T) {
	runOnUpgradePaths(t, func(t *testing.T, f fixture) {
		releasedCLI.runCommand(t, f.releasedURL, "stats") // declares topology 1
		queue := openQueue(t, f.currentURL)
		requireNoDelivery(t, queue) // the receiver has found topology 1 empty

		due := time.Now().Add(setupDelay)
		scheduleMessage(t, queue, newKeyedMessage("cancelled by the released code", due))
		scheduleMessage(t, queue, newKeyedMessage("replaced by the released code", due))
		replacement := newMessage("replacement", due)
		replacement.Key = "replaced by the released code"
		expected := []message{newMessage("ready", dueNow), newMessage("waiting", due), newKeyedMessage("keyed", due), replacement}
		releasedCLI.scheduleMessages(t, f.releasedURL, expected...)
		releasedCLI.runCommand(t, f.releasedURL, "cancel", "cancelled by the released code")
		requireDeliveries(t, queue, expected...)
	})
}

// The released producer creates topology 1 while the current receiver is already running.
func TestReleasedProducerStartsAfterCurrentReceiver(t *testing.T) {
	runOnUpgradePaths(t, func(t *testing.T, f fixture) {
		queue := openQueue(t, f.currentURL)
		requireNoDelivery(t, queue)
		due := time.Now().Add(setupDelay)
		expected := []message{newMessage("waiting", due), newKeyedMessage("keyed", due)}
		releasedCLI.scheduleMessages(t, f.releasedURL, expected...)
		requireDeliveries(t, queue, expected...)
	})
}

func TestReleasedReceiverHonoursCurrentCancel(t *testing.T) {
	runOnUpgradePaths(t, func(t *testing.T, f fixture) {
		due := time.Now().Add(setupDelay)
		// The cancelled message is due first, so it would be the first delivery.
		releasedCLI.scheduleMessages(t, f.releasedURL, newKeyedMessage("cancelled", due.Add(-2*time.Second)), newKeyedMessage("kept", due))
		require.NoError(t, openQueue(t, f.currentURL).Cancel(newContext(t, operationTimeout), "cancelled"))

		received := releasedCLI.receiveMessages(t, f.releasedURL, "--count", "1", "--wait", (setupDelay + maxLateness).String())
		require.Len(t, received, 1)
		assert.Equal(t, "kept", received[0].Body)
		assert.Empty(t, releasedCLI.receiveMessages(t, f.releasedURL, "--wait", quietPeriod.String()))
	})
}
