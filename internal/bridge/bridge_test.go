package bridge

import (
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/simbroker"
)

// sharedCases run on the simulated broker, and on a real node in node_test.go.
var sharedCases = map[string]func(*testing.T, *fixture){
	"intact":     testPropertiesArePreserved,
	"keys":       testKeys,
	"unreadable": testInvalidHeaders,
	"no-route":   testNoRoute,
	"oversize":   testOversize,
	"stale":      testStaleTimestamp,
	"service":    testServiceQueueIsUntouched,
	"upgrade":    testExplicitQueueNeedsFlag,
	"long-name":  testLongSourceName,
	"forms":      testDelayHeaderTypes,
	"identical":  testIdenticalMessages,
	"provision":  testProvisioned,
}

func TestSimulated(t *testing.T) {
	for name, runCase := range sharedCases {
		t.Run(name, func(t *testing.T) { runSimulated(t, runCase) })
	}
}

func testPropertiesArePreserved(t *testing.T, f *fixture) {
	f.startBridge()
	sent, expected := newFullPublishing(int32(300)), newFullPublishing(int64(-300))
	// Larger than delayq's own headers may be.
	sent.Headers["large"] = strings.Repeat("h", 2*delayq.MaxHeaderBytes)
	expected.Headers["large"] = sent.Headers["large"]
	f.publish(f.cfg.From, "k", sent)
	d := f.requireDelivery()
	assert.Equal(t, expected, toPublishing(d))
	assert.Equal(t, "k", d.RoutingKey)
}

// testKeys sends a sequence of key operations twice: as one batch, and one at a time.
func testKeys(_ *testing.T, f *fixture) {
	for _, prefetch := range []int{100, 1} {
		f.cfg.Prefetch = prefetch
		b := f.openBridge()
		scheduleKey := func(key any, body string, ms int32) {
			f.publishToSource(body, amqp.Table{keyHeader: key, delayHeader: ms})
		}
		scheduleKey("moved", "old", 8000)
		scheduleKey(int32(42), "cancelled", 8000)
		scheduleKey("again", "first", 8000)
		f.publishToSource("", amqp.Table{cancelHeader: "42"})
		f.publishToSource("", amqp.Table{cancelHeader: "again", keyHeader: "again"})
		f.publishToSource("", amqp.Table{cancelHeader: "unknown"})
		scheduleKey("again", "second", 8500)
		scheduleKey("moved", "new", 9500)
		f.publishToSource("bad, so it replaces nothing", amqp.Table{keyHeader: "moved", delayHeader: "soon"})
		stop := f.runBridge(b)
		f.requireBody("second")
		f.requireBody("new")
		f.requireNoDelivery(200 * time.Millisecond)
		stop()
	}
}

func testInvalidHeaders(t *testing.T, f *fixture) {
	f.startBridge()
	q := f.openQueue()
	for reason, headers := range map[string]amqp.Table{
		`x-delay "soon" is not a number of milliseconds`:                  {delayHeader: "soon"},
		`x-delay "400000000000" is over the limit of 10 years`:            {delayHeader: int64(400_000_000_000)},
		`x-delayq-key "" is not an integer or a string of 1 to 255 bytes`: {keyHeader: ""},
	} {
		f.publishToSource("bad", headers)
		f.publishToSource("good", nil)
		f.requireBody("good")
		dead := f.requireDeadLetter(q)
		assert.Equal(t, reason, dead.Reason)
		f.requireNoDelivery(50 * time.Millisecond)
		require.NoError(t, dead.Retry(f.ctx, 0))
		f.requireBody("bad")
	}
}

// testNoRoute mixes messages that differ in nothing but their routing key.
func testNoRoute(t *testing.T, f *fixture) {
	const messageCount = 50
	f.cfg.MaxAttempts = 2
	f.startBridge()
	for range messageCount {
		for _, key := range []string{"k", "unbound"} {
			f.publish(f.cfg.From, key, amqp.Publishing{Headers: amqp.Table{delayHeader: int32(500)}})
		}
	}
	q := f.openQueue()
	var dead []*delayq.Delivery
	for range messageCount {
		assert.Equal(t, "k", f.requireDelivery().RoutingKey)
		dead = append(dead, f.requireDeadLetter(q))
	}
	f.bindKey("unbound")
	for _, d := range dead {
		assert.Equal(t, `no route: exchange "`+f.cfg.To+`" has no queue for routing key "unbound"`, d.Reason)
		assert.Equal(t, 2, d.Attempt)
		require.NoError(t, d.Retry(f.ctx, 0))
		assert.Equal(t, "unbound", f.requireDelivery().RoutingKey)
	}
	f.requireNoDelivery(200 * time.Millisecond)
}

func testOversize(t *testing.T, f *fixture) {
	b := f.openBridge()
	bodyWithinLimit := strings.Repeat("x", delayq.MaxBodyBytes-100)
	large := strings.Repeat("x", delayq.MaxBodyBytes)
	f.publishToSource(large, amqp.Table{delayHeader: int32(5)})
	f.publishToSource(bodyWithinLimit, nil)
	f.runBridge(b)
	assert.Len(t, f.requireDelivery().Body, len(bodyWithinLimit))
	assert.Contains(t, f.requireDeadLetter(f.openQueue()).Reason, `over the limit of 8 MiB, and is kept in the broker's queue "`+b.names.oversize)

	var err error
	f.deliveries, err = f.ch.Consume(b.names.oversize, "kept", true, false, false, false, nil)
	require.NoError(t, err)
	kept := f.requireDelivery()
	assert.Len(t, kept.Body, len(large))
	assert.Equal(t, "k", kept.RoutingKey)
	assert.Equal(t, int32(5), kept.Headers[delayHeader])
}

// testStaleTimestamp simulates a consumer that republishes the headers it received an hour ago.
func testStaleTimestamp(t *testing.T, f *fixture) {
	f.startBridge()
	start := time.Now()
	f.publishToSource("again", amqp.Table{delayHeader: int32(1500), timestampHeader: start.Add(-time.Hour).UnixMilli()})
	f.requireBody("again")
	assert.GreaterOrEqual(t, time.Since(start), 1500*time.Millisecond)
}

func TestDelaysAreExact(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		stop := f.startBridge()
		start := time.Now()
		delays := []time.Duration{delayq.MaxDelay, 60 * 24 * time.Hour, time.Minute, 1234 * time.Millisecond, time.Millisecond}
		for _, d := range delays {
			f.publishToSource(d.String(), amqp.Table{delayHeader: d.Milliseconds()})
		}
		for i := range delays {
			expected := delays[len(delays)-1-i]
			if expected > time.Hour { // an open handle has a 30 s timer, which would take too long to simulate
				stop()
				time.Sleep(time.Until(start.Add(expected - time.Hour)))
				stop = f.startBridge()
			}
			assert.Equal(t, -expected.Milliseconds(), f.requireBody(expected.String()).Headers[delayHeader])
			assert.Equal(t, expected, time.Since(start))
		}
		// As with the plugin, these are due now and keep their header.
		for _, header := range []any{int32(0), int16(-7), "-7", nil} {
			f.publishToSource("now", amqp.Table{delayHeader: header})
			assert.Equal(t, header, f.requireBody("now").Headers[delayHeader])
		}
		assert.Equal(t, delayq.MaxDelay, time.Since(start))
	})
}

func TestRedriveWithoutStoredMessageIsNotDelivered(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		f.startBridge()
		q := f.openQueue()
		requireDeadLetteredAfterRedrive := func(reason string) {
			require.NoError(t, f.requireDeadLetter(q).Retry(f.ctx, time.Minute))
			d := f.requireDeadLetter(q)
			assert.Contains(t, d.Reason, reason)
			require.NoError(t, d.Ack(f.ctx))
		}
		f.publishToSource("", amqp.Table{cancelHeader: true})
		requireDeadLetteredAfterRedrive(`x-delayq-cancel "true" is not`)
		require.NoError(t, q.Schedule(f.ctx, delayq.Message{Body: []byte("someone else's")}))
		requireDeadLetteredAfterRedrive("not written by a bridge")
		f.requireNoDelivery(time.Hour)
	})
}

// TestPublishFaultLosesNoMessage injects a fault at each of the bridge's publishes in turn.
func TestPublishFaultLosesNoMessage(t *testing.T) {
	for _, action := range []simbroker.PublishAction{simbroker.Nack, simbroker.DropBefore, simbroker.DropAfter} {
		for step, reached := int64(1), true; reached; step++ {
			runSimulated(t, func(t *testing.T, f *fixture) {
				b := f.openBridge()
				f.publishToSource("plain", amqp.Table{delayHeader: int32(5000)})
				f.publishToSource("keyed", amqp.Table{delayHeader: int32(6000), keyHeader: "k"})
				var steps atomic.Int64
				f.sim.OnPublish(func(simbroker.Publish) simbroker.PublishAction {
					if steps.Add(1) == step {
						return action
					}
					return simbroker.Accept
				})
				firstDueTime := time.Now().Add(5 * time.Second)
				f.runBridge(b)
				f.receiveTimeout = time.Minute
				f.requireNoDelivery(time.Until(firstDueTime) - 1)
				for actual := map[string]bool{}; len(actual) < 2; {
					d := f.requireDelivery()
					actual[string(d.Body)] = true
					assert.NotContains(t, d.Headers, "x-delivery-count")
				}
				reached = steps.Load() >= step
			})
		}
	}
}

func TestOutageDoesNotCountAsAttempt(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		f.cfg.MaxAttempts = 1
		b := f.openBridge()
		f.runBridge(b)
		f.publishToSource("waited", amqp.Table{delayHeader: int32(5000)})
		synctest.Wait()
		require.NoError(t, b.Health(f.ctx))

		f.sim.SetDown(true)
		f.sim.Restart()
		time.Sleep(time.Minute)
		require.ErrorContains(t, b.Health(f.ctx), "unhealthy")

		f.sim.SetDown(false)
		f.connect()
		f.requireBody("waited")
		f.publishToSource("new", nil)
		f.requireBody("new")
		time.Sleep(time.Second)
		assert.NoError(t, b.Health(f.ctx))
	})
}

func TestSourceConsumerRetriesNackedPublishes(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		b := f.openBridge()
		f.publishToSource("retried", nil)
		f.sim.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
			if p.Exchange == b.names.probe {
				return simbroker.Accept
			}
			return simbroker.Nack
		})
		f.runBridge(b)
		f.requireNoDelivery(time.Hour)
		require.ErrorContains(t, b.Health(f.ctx), "basic.nack")
		f.sim.OnPublish(nil)
		f.requireBody("retried")
		synctest.Wait()
		assert.NoError(t, b.Health(f.ctx))
	})
}

func TestShutdownCausesNoLossOrDuplicate(t *testing.T) {
	runSimulated(t, func(_ *testing.T, f *fixture) {
		const n = 40
		for i := range n {
			stop := f.startBridge()
			f.publishToSource(strconv.Itoa(i), amqp.Table{delayHeader: int32(60_000)})
			time.Sleep(time.Second)
			stop()
		}
		f.startBridge()
		for i := range n {
			f.requireBody(strconv.Itoa(i))
		}
		f.requireNoDelivery(time.Hour)
	})
}

func TestShutdownDuringAlarm(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		stop := f.startBridge()
		f.publishToSource("blocked", amqp.Table{delayHeader: int32(500)})
		synctest.Wait()
		f.sim.SetAlarm(true)
		time.Sleep(time.Second)
		start := time.Now()
		stop()
		assert.Less(t, time.Since(start), 30*time.Second)
		f.sim.SetAlarm(false)
		f.startBridge()
		f.requireBody("blocked")
	})
}

func TestTargetOfStoredMessage(t *testing.T) {
	runSimulated(t, func(_ *testing.T, f *fixture) {
		originalConfig := f.cfg
		storeAndStop := func(body string) {
			stop := f.startBridge()
			f.publishToSource(body, amqp.Table{delayHeader: int32(60_000)})
			synctest.Wait()
			stop()
		}
		require.NoError(f.t, f.ch.ExchangeDeclare("wrong", "fanout", true, false, false, false, nil))
		f.cfg.To = "wrong"
		storeAndStop("to the corrected target")
		f.cfg = originalConfig
		stop := f.startBridge()
		f.requireBody("to the corrected target")
		stop()

		storeAndStop("to its own bridge's target")
		f.cfg.From, f.cfg.To = "other", "wrong"
		f.startBridge()
		f.requireBody("to its own bridge's target")
	})
}

func TestKeysAreScopedToSourceExchange(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		f.cfg.Queue = ""
		for _, from := range []string{"orders", "mail & more"} {
			f.cfg.From = from
			f.startBridge()
			f.publishToSource(from, amqp.Table{keyHeader: "42", delayHeader: int32(3000)})
		}
		assert.Equal(t, map[string]int{"orders": 1, "mail & more": 1}, f.countDeliveries(time.Minute))
	})
}

func TestOpenReportsConfigurationErrors(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.ch.ExchangeDeclare("topical", "topic", true, false, false, false, nil))
		for expected, change := range map[string]func(*Config){
			"has no name":                func(c *Config) { c.From = "" },
			"loop indefinitely":          func(c *Config) { c.From = c.To },
			"name of 256 bytes":          func(c *Config) { c.From = strings.Repeat("x", 256) },
			"own objects":                func(c *Config) { c.From = "delayq1.ready.q" },
			"over 255 bytes":             func(c *Config) { c.To = strings.Repeat("x", 256) },
			"concurrency":                func(c *Config) { c.Concurrency = 5000 },
			"prefetch":                   func(c *Config) { c.Prefetch = 1 << 16 },
			"is not a broker's":          func(c *Config) { c.URL = "memory://" },
			"fix: declare that exchange": func(c *Config) { c.To = "misspelt" },
			"choose a new name":          func(c *Config) { c.From = "topical" },
			"once without declare=false": func(c *Config) { f.openQueue().Close(); c.URL += "&declare=false"; c.From = "new" },
		} {
			cfg := f.cfg
			change(&cfg)
			_, err := Open(f.ctx, cfg, discardLogs, topology.WithDialer(f.dial))
			require.ErrorContains(t, err, expected)
		}
		synctest.Wait()
		assert.Equal(t, 1, f.sim.Connections(), "only the test's own")
	})
}

func testDelayHeaderTypes(t *testing.T, f *fixture) {
	f.startBridge()
	start := time.Now()
	headers := []any{" 2000", "2000.0\n", []byte("2e3"), amqp.Decimal{Value: 2000}, amqp.Decimal{Scale: 2, Value: 200_000}, float32(2000), uint16(2000)}
	for _, header := range headers {
		f.publishToSource("delayed", amqp.Table{delayHeader: header})
	}
	for range headers {
		assert.Equal(t, int64(-2000), f.requireBody("delayed").Headers[delayHeader])
		assert.GreaterOrEqual(t, time.Since(start), 2*time.Second)
	}
}

// testIdenticalMessages reads the IDs from the dead-letter queue, because the bridge publishes none.
func testIdenticalMessages(t *testing.T, f *fixture) {
	f.cfg.MaxAttempts = 1
	f.startBridge()
	for range 2 {
		f.publish(f.cfg.From, "unbound", amqp.Publishing{MessageId: "same", Body: []byte("same"), Headers: amqp.Table{delayHeader: int32(100)}})
	}
	q := f.openQueue()
	first, second := f.requireDeadLetter(q), f.requireDeadLetter(q)
	assert.NotEqual(t, first.ID, second.ID)
	f.bindKey("unbound")
	for _, d := range []*delayq.Delivery{first, second} {
		require.NoError(t, d.Retry(f.ctx, 0))
		f.requireBody("same")
	}
}
