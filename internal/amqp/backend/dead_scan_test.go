package backend_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

func TestFailedControlReadDuringAListingIsNotAnEmptyDeadLetterQueue(t *testing.T) {
	runWithSynctestClock(t, "amqp", func(f *synctestFixture) {
		var failsReads atomic.Bool
		q := f.openWithRetries(f.newConsumeDialer(func(queue string, consume func() (<-chan amqp.Delivery, error)) (<-chan amqp.Delivery, error) {
			if queue == controlStream && failsReads.Load() {
				return nil, amqp.ErrClosed // as after a lost connection
			}
			return consume()
		}), "")
		f.requireEmpty(q.Dead())

		f.runOnChannel(func(ch transport.Channel) error { // another process starts a listing
			record := wire.ControlRecord{Claim: control.NewClaim("list-dead")}
			return ch.Publish("", controlStream, false, false, amqp.Publishing{Body: record.Encode()})
		})
		failsReads.Store(true)
		_, err := q.Dead().TryReceive(f.newTimeoutContext(time.Second))
		require.ErrorIs(f, err, context.DeadlineExceeded)

		failsReads.Store(false)
		_, err = q.Dead().TryReceive(f.newTimeoutContext(2 * control.ClaimTimeout))
		require.ErrorIs(f, err, delayq.ErrEmpty)
	})
}
