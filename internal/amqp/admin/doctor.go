package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/diagnosis"
)

// Status is the outcome of a check.
type Status = diagnosis.Status

// The outcomes of a check.
const (
	Passed  = diagnosis.Passed
	Skipped = diagnosis.Skipped
	Warned  = diagnosis.Warned
	Failed  = diagnosis.Failed
)

// CheckResult is the result of one check.
type CheckResult = diagnosis.CheckResult

func newPassedResult(format string, args ...any) CheckResult {
	return CheckResult{Status: Passed, Detail: fmt.Sprintf(format, args...)}
}

// newFailedResult uses the fix of a *topology.RemediationError in err, and otherwise fix.
func newFailedResult(err error, fix string) CheckResult {
	detail := err.Error()
	if remediation, ok := errors.AsType[*topology.RemediationError](err); ok {
		detail, fix = strings.Replace(detail, remediation.Error(), remediation.Cause.Error(), 1), remediation.Fix
	}
	detail = strings.ReplaceAll(detail, context.DeadlineExceeded.Error(), "timed out")
	return CheckResult{Status: Failed, Detail: strings.TrimPrefix(detail, "delayq: "), Fix: fix}
}

type doctor struct {
	*Queue
	delayq.Options
	timeout time.Duration
}

// Doctor yields the result of each check, and applies timeout to each. It consumes none of the queue's
// messages, and deletes every object that it creates.
func (q *Queue) Doctor(ctx context.Context, timeout time.Duration, opts ...delayq.Option) iter.Seq[CheckResult] {
	d := &doctor{q, delayq.NewOptions(opts...), timeout}
	return func(yield func(CheckResult) bool) {
		isHealthy, checkTimeout := true, timeout
		runMultiCheck := func(name string, check func(context.Context) []CheckResult) bool {
			checkCtx, cancel := d.Clock.WithTimeout(ctx, checkTimeout)
			defer cancel()
			for _, f := range check(checkCtx) {
				f.Check, isHealthy = cmp.Or(f.Check, name), isHealthy && f.Status != Failed
				if ctx.Err() != nil || !yield(f) {
					return false
				}
			}
			return true
		}
		runCheck := func(name string, check func(context.Context) CheckResult) bool {
			return runMultiCheck(name, func(ctx context.Context) []CheckResult { return []CheckResult{check(ctx)} })
		}
		for _, target := range q.Targets {
			if !runCheck("broker", func(ctx context.Context) CheckResult { return d.checkNode(ctx, target) }) {
				return
			}
		}
		if !isHealthy || !runCheck("plugin", d.checkPlugin) || !runCheck("permissions", d.checkPermissions) || !runCheck("topology", d.checkTopology) {
			return
		}
		if !runCheck("streams", d.checkStreams) || !runMultiCheck("policies", d.checkPolicies) || !runCheck("limits", d.checkLimits) {
			return
		}
		if !runCheck("alarm", d.checkAlarm) || !runMultiCheck("backlog", d.checkBacklog) {
			return
		}
		if isHealthy && !runCheck("native delay", d.checkNativeDelay) {
			return
		}
		checkTimeout = timeout + sampleWindow
		if !runCheck("stall", d.checkStall) {
			return
		}
		checkTimeout = timeout + roundTripDelay // the scheduled delay does not count toward the timeout
		runCheck("round trip", func(ctx context.Context) CheckResult {
			if !isHealthy {
				return CheckResult{Status: Skipped, Detail: "fix the failures above first"}
			}
			return d.checkRoundTrip(ctx)
		})
	}
}

const fixUnresponsive = "read the broker's log, and look for alarms and stopped nodes (rabbitmq-diagnostics status)"

func (d *doctor) checkNode(ctx context.Context, target transport.Target) CheckResult {
	conn, err := d.Dial(ctx, target)
	if err != nil {
		return newFailedResult(fmt.Errorf("connect to %s: %w", getHost(target), d.AddRemediation(err)),
			"check that RabbitMQ is running, that the host and port are right, and that the URL is amqps only if the port has TLS")
	}
	version := conn.Version()
	_ = runAndClose(ctx, conn, func(transport.Conn) error { return nil })
	return checkVersion(version, getHost(target), d.Vhost)
}

func checkVersion(version, address, vhost string) CheckResult {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, []int{3, 10}) < 0 {
		return newFailedResult(fmt.Errorf("RabbitMQ %s at %s has no at-least-once dead-lettering", version, address), "upgrade to 3.10 or later")
	}
	f := newPassedResult("RabbitMQ %s at %s, vhost %s", version, address, vhost)
	if version == "4.2.6" || version == "4.3.0" {
		f.Status = Warned
		f.Detail += "; this release requires the configure permission for a passive declare, which breaks declare=false: upgrade to 4.3.3 or later"
	}
	return f
}

// checkStreams declares and deletes a stream, because the broker does not advertise its queue types.
func (d *doctor) checkStreams(ctx context.Context) CheckResult {
	if d.Config.Provisioned {
		return CheckResult{Status: Skipped, Detail: "with declare=false the topology check covers them"}
	}
	probe := d.Names.FormatName("probe-" + rand.Text()[:8])
	err := d.withConnection(ctx, func(conn transport.Conn) error {
		return transport.WithChannel(conn, func(ch transport.Channel) error {
			if _, err := ch.QueueDeclare(probe, true, false, false, false, amqp.Table{"x-queue-type": "stream"}); err != nil {
				return err
			}
			_, err := ch.QueueDelete(probe, false, false, false)
			return err
		})
	})
	switch {
	case transport.HasCode(err, amqp.AccessRefused):
		return CheckResult{Status: Skipped, Detail: "the check needs the configure permission"}
	case err != nil:
		return newFailedResult(fmt.Errorf("streams are unavailable, and keys and recovery from policies depend on them: %w", err),
			"remove the cause that the broker names, enable the stream_queue feature flag, or use a broker that has streams")
	}
	return newPassedResult("the broker can declare a stream")
}

func (d *doctor) checkPlugin(ctx context.Context) CheckResult {
	if d.getDelayedExchange() == "" {
		return newPassedResult("this backend needs no plugin")
	}
	// AMQP cannot list plugins, but the broker rejects an unknown exchange type.
	probe := d.Names.FormatName("probe")
	err := d.withConnection(ctx, func(conn transport.Conn) error {
		return transport.WithChannel(conn, func(ch transport.Channel) error {
			if err := ch.ExchangeDeclare(probe, delayedKind, false, false, false, false, amqp.Table{"x-delayed-type": "fanout"}); err != nil {
				return err
			}
			return ch.ExchangeDelete(probe, false, false)
		})
	})
	switch {
	case transport.HasCode(err, amqp.AccessRefused):
		return CheckResult{Status: Skipped, Detail: "the check needs the configure permission"}
	case err != nil:
		return newFailedResult(err, fixUnresponsive)
	}
	return newPassedResult("rabbitmq_delayed_message_exchange is enabled")
}

func (d *doctor) checkTopology(ctx context.Context) CheckResult {
	var all Objects
	var s *objectStates
	err := d.withConnection(ctx, func(conn transport.Conn) error {
		t, err := d.getRequiredTopology(conn)
		if err != nil {
			return err
		}
		all.add(t)
		if s, err = all.inspectObjects(conn); err != nil || d.Config.Provisioned {
			return err
		}
		// Redeclaring an existing object has no effect, and fails if its arguments differ.
		present := transport.Topology{
			Exchanges: slices.DeleteFunc(t.Exchanges, func(e transport.Exchange) bool { return !slices.Contains(s.Exchanges, e.Name) }),
			Queues:    slices.DeleteFunc(t.Queues, func(q transport.Queue) bool { return !slices.Contains(s.Queues, q.Name) }),
		}
		return topology.DeclareObjects(conn, &present)
	})
	if err != nil {
		return newFailedResult(err, fixUnresponsive)
	}
	total := len(all.Exchanges) + len(all.Queues)
	switch {
	case len(s.missing) == 0:
		return newPassedResult("all %d exchanges and queues of %q exist", total, d.Config.Queue)
	case d.Config.Provisioned:
		return newFailedResult(fmt.Errorf("%d of %d exchanges and queues are missing, such as %q", len(s.missing), total, s.missing[0]),
			`declare=false needs them to exist: run "delayq provision" with this URL and a user who may configure`)
	case len(s.missing) == total:
		return newPassedResult("queue %q does not exist yet; it is declared on first use", d.Config.Queue)
	}
	return newPassedResult("%d exchanges and queues of %q exist; the rest are declared on first use", total-len(s.missing), d.Config.Queue)
}
