package delayq_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/delayqtest"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/testnode"
)

// deadLetterMessages schedules count messages, and dead-letters each with the reason "503".
func deadLetterMessages(t *testing.T, q delayq.Delayer, count int) {
	t.Helper()
	scheduleMessages(t, q, count)
	requireRunDue(t, q, count, delayq.Worker{Concurrency: 32, Handler: newConstantHandler(delayq.Permanent(errUnavailable))})
}

var errUnavailable = errors.New("503")

func TestRunDueLeasesFewDeadLetters(t *testing.T) {
	const messageCount = 1000
	q, _ := delayqtest.NewQueue(t)
	deadLetterMessages(t, q, messageCount)
	counter := &leaseCounter{Receiver: q.Dead()}
	requireRunDue(t, counter, messageCount, delayq.Worker{Handler: newConstantHandler(delayq.Permanent(errHandlerFailed))})
	require.LessOrEqual(t, counter.peak, 32)
	require.Zero(t, counter.current)
	requireStats(t, q, delayq.Stats{Dead: messageCount})
}

// leaseCounter counts the unsettled deliveries of one goroutine.
type leaseCounter struct {
	delayq.Receiver
	current, peak int
}

type settlerFunc func(context.Context, delayq.Outcome) error

func (f settlerFunc) Settle(ctx context.Context, o delayq.Outcome) error { return f(ctx, o) }

func (c *leaseCounter) TryReceive(ctx context.Context) (*delayq.Delivery, error) {
	d, err := c.Receiver.TryReceive(ctx)
	if err != nil {
		return nil, err
	}
	c.current++
	c.peak = max(c.peak, c.current)
	return &delayq.Delivery{Job: d.Job, Reason: d.Reason, Settler: settlerFunc(func(ctx context.Context, o delayq.Outcome) error {
		c.current--
		return d.Settle(ctx, o)
	})}, nil
}

// An undecodable message's Due is its arrival time, which is after the start of RunDue.
func TestRunDueHandlesUndecodableDeadLettersOnANode(t *testing.T) {
	const decodableCount, totalCount = 3000, 3002
	nodeURL := testnode.Start(t).URL()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	q, err := delayq.Open(ctx, nodeURL, delayq.WithLogger(discardLogger))
	require.NoError(t, err)
	defer func() { require.NoError(t, q.Close()) }()

	spec, err := topology.ParseQueueSpec(nodeURL)
	require.NoError(t, err)
	conn, err := amqp.Dial(nodeURL)
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	channel, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, channel.Confirm(false))
	publishUndecodable := func(body string) {
		confirm, err := channel.PublishWithDeferredConfirm("", spec.Names.Dead, true, false, amqp.Publishing{Body: []byte(body)})
		require.NoError(t, err)
		require.True(t, confirm.Wait())
	}
	publishUndecodable("head")
	deadLetterMessages(t, q, decodableCount)
	publishUndecodable("tail")

	var mu sync.Mutex
	for _, result := range []error{delayq.Permanent(errHandlerFailed), nil} {
		handledIDs := map[delayq.ID]bool{}
		requireRunDue(t, q.Dead(), totalCount, delayq.Worker{Concurrency: 32, Handler: func(_ context.Context, j delayq.Job) error {
			mu.Lock()
			defer mu.Unlock()
			handledIDs[j.ID] = true
			return result
		}})
		require.Len(t, handledIDs, totalCount)
	}
	_, err = q.Dead().TryReceive(t.Context())
	require.ErrorIs(t, err, delayq.ErrEmpty)
}
