package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

const (
	// roundTripDelay is long enough to use the broker-side delay mechanism.
	roundTripDelay = 2 * time.Second
	maxLateness    = time.Second
)

// checkRoundTrip measures delivery lateness on a temporary queue, so that no user message is consumed.
func (d *doctor) checkRoundTrip(ctx context.Context) CheckResult {
	if d.Config.Provisioned {
		return d.checkConfirmedWrite(ctx)
	}
	temporary := d.NewTemporaryQueue("doctor")
	var confirmLatency, lateness time.Duration
	err := d.withQueue(context.WithoutCancel(ctx), temporary.URL, temporary.WithTracking(), func(q delayq.Delayer) error {
		// The first iteration connects and declares the key stream, so only the second is reported.
		for _, delay := range []time.Duration{0, roundTripDelay} {
			start := d.Clock.Now()
			if err := q.Schedule(ctx, delayq.Message{Key: "doctor", After: delay}); err != nil {
				return err
			}
			confirmLatency = d.Clock.Since(start)
			delivery, err := q.Receive(ctx)
			if err != nil {
				return fmt.Errorf("a message with a delay of %v did not arrive: %w", delay, err)
			}
			lateness = d.Clock.Since(delivery.Due)
			if err := delivery.Ack(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	cleanupCtx, cancel := d.Clock.WithTimeout(context.WithoutCancel(ctx), d.timeout)
	defer cancel()
	if removeErr := temporary.Remove(cleanupCtx); removeErr != nil {
		return newFailedResult(errors.Join(err, removeErr), fixUnresponsive)
	}
	switch {
	case transport.HasCode(err, amqp.AccessRefused):
		return CheckResult{Status: Skipped, Detail: fmt.Sprintf("the user may not declare the temporary queue %q", temporary.Name)}
	case err != nil:
		return newFailedResult(err, fixUnresponsive+`, and for a policy that changes the TTL or dead-lettering of ^delayq`)
	case lateness > maxLateness:
		return newFailedResult(fmt.Errorf("a delay of %v arrived %s late", roundTripDelay, formatMilliseconds(lateness)), "reduce the load on the broker's CPU and disk")
	}
	return newPassedResult("a delay of %v arrived %s late; scheduling it on a new queue took %s", roundTripDelay, formatMilliseconds(lateness), formatMilliseconds(confirmLatency))
}

// checkConfirmedWrite times the cancellation of a random key, which needs no temporary queue and
// affects no message.
func (d *doctor) checkConfirmedWrite(ctx context.Context) CheckResult {
	var elapsed time.Duration
	err := d.withQueue(ctx, d.url.String(), topology.WithDialer(d.Dial), func(q delayq.Delayer) error {
		for range 2 { // the first also connects
			start := d.Clock.Now()
			if err := q.Cancel(ctx, "doctor-"+rand.Text()); err != nil {
				return err
			}
			elapsed = d.Clock.Since(start)
		}
		return nil
	})
	if err != nil {
		return newFailedResult(err, fixUnresponsive)
	}
	return newPassedResult("a confirmed write took %s; timing a delay needs a temporary queue, which declare=false forbids", formatMilliseconds(elapsed))
}

func (d *doctor) withQueue(ctx context.Context, rawURL string, dialer delayq.Option, f func(delayq.Delayer) error, opts ...delayq.Option) error {
	ctx, cancel := d.Clock.WithTimeout(ctx, d.timeout)
	defer cancel()
	q, err := delayq.Open(ctx, rawURL, append(opts, dialer, delayq.WithClock(d.Clock), delayq.WithLogger(d.Logger))...)
	if err != nil {
		return err
	}
	return errors.Join(f(q), q.Close())
}

func formatMilliseconds(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
