package bridge

import (
	"context"
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
)

var killMessageCount = flag.Int("messages", 4000, "how many confirmed messages TestKills sends")

const messagesPerSecond = 2000 // messages a second

// loadFixture runs a producer and a consumer against bridge processes.
type loadFixture struct {
	t      *testing.T
	node   *testnode.Node
	binary string

	mu         sync.Mutex
	confirmed  int
	received   map[uint64]bool // by message number
	bodies     map[string]bool // a producer's resend has a new due time, so its body differs
	earlyCount int
	// duplicateCount excludes the producer's resends and the consumer's redeliveries.
	duplicateCount int
}

func newLoadFixture(t *testing.T) *loadFixture {
	testnode.Require(t)
	l := &loadFixture{t: t, binary: filepath.Join(t.TempDir(), "delayq"), received: map[uint64]bool{}, bodies: map[string]bool{}}
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", l.binary, "../../cmd/delayq").CombinedOutput()
	require.NoError(t, err, "%s", out)
	l.node = testnode.Start(t)

	b, err := Open(t.Context(), Config{URL: l.node.URL(), From: "in", To: "amq.fanout"}, discardLogs) // declares "in"
	require.NoError(t, err)
	require.NoError(t, b.Close())
	require.NoError(t, l.withChannel(t.Context(), func(ch *amqp.Channel) error {
		if _, err := ch.QueueDeclare("out", true, false, false, false, amqp.Table{"x-queue-type": "quorum"}); err != nil {
			return err
		}
		return ch.QueueBind("out", "", "amq.fanout", false, nil)
	}))
	return l
}

func (l *loadFixture) startBridge() *exec.Cmd {
	cmd := exec.Command(l.binary, "bridge", "--url", l.node.URL(), "--from", "in", "--to", "amq.fanout")
	file, err := os.CreateTemp(l.t.TempDir(), "log")
	require.NoError(l.t, err)
	defer file.Close()
	readLogTail := func() string {
		text, _ := os.ReadFile(file.Name())
		return string(text[max(0, len(text)-4000):])
	}
	cmd.Stderr = file
	require.NoError(l.t, cmd.Start())
	l.t.Cleanup(func() {
		if killProcess(cmd); l.t.Failed() {
			l.t.Logf("end of a bridge's log:\n%s", readLogTail())
		}
	})
	// A bridge exits if the broker is killed before Open returns.
	require.Eventually(l.t, func() bool { return strings.Contains(readLogTail(), "bridge is running") }, time.Minute, 10*time.Millisecond)
	return cmd
}

func killProcess(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may have exited already
	_ = cmd.Wait()
}

func (l *loadFixture) withChannel(ctx context.Context, f func(*amqp.Channel) error) error {
	conn, err := amqp.Dial(l.node.URL())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.CloseDeadline(time.Now()) })()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(ch)
}

// runWithReconnect runs f on a new connection until it succeeds or the test ends.
func (l *loadFixture) runWithReconnect(f func(*amqp.Channel) error) {
	ctx, done := l.t.Context(), make(chan struct{})
	l.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ctx.Err() == nil && l.withChannel(ctx, f) != nil {
			time.Sleep(50 * time.Millisecond)
		}
	}()
}

// startProducer publishes n messages at a fixed rate, and republishes the unconfirmed ones after a
// connection loss. A body contains its message number and its due time.
func (l *loadFixture) startProducer(n int, minDelay, maxDelay time.Duration) {
	random := rand.New(rand.NewPCG(1, 2))
	l.runWithReconnect(func(ch *amqp.Channel) error {
		if err := ch.Confirm(false); err != nil {
			return err
		}
		first, _ := l.getProgress()
		confirms := ch.NotifyPublish(make(chan amqp.Confirmation, n))
		// collectConfirms receives confirms, which arrive in order, up to message number upTo.
		collectConfirms := func(upTo int) error {
			for confirmedCount, _ := l.getProgress(); confirmedCount < upTo || len(confirms) > 0; confirmedCount++ {
				if !(<-confirms).Ack {
					return amqp.ErrClosed
				}
				l.mu.Lock()
				l.confirmed++
				l.mu.Unlock()
			}
			return nil
		}
		start := time.Now()
		for i := first; i < n; i++ {
			publishTime := start.Add(time.Duration(i-first) * time.Second / messagesPerSecond)
			time.Sleep(time.Until(publishTime))
			ms := minDelay.Milliseconds() + random.Int64N((maxDelay - minDelay).Milliseconds())
			body := make([]byte, 128)
			binary.BigEndian.PutUint64(body, uint64(i))
			binary.BigEndian.PutUint64(body[8:], uint64(time.Now().Add(millisToDuration(ms)).UnixNano()))
			msg := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body, Headers: amqp.Table{delayHeader: ms}}
			if err := ch.Publish("in", "k", false, false, msg); err != nil {
				return err
			}
			if err := collectConfirms(i - messagesPerSecond); err != nil {
				return err
			}
		}
		return collectConfirms(n)
	})
}

// startConsumer counts early and duplicate deliveries.
func (l *loadFixture) startConsumer() {
	l.runWithReconnect(func(ch *amqp.Channel) error {
		if err := ch.Qos(1000, 0, false); err != nil {
			return err
		}
		deliveries, err := ch.Consume("out", "", false, false, false, false, nil)
		if err != nil {
			return err
		}
		for d := range deliveries {
			l.mu.Lock()
			if time.Now().Before(time.Unix(0, int64(binary.BigEndian.Uint64(d.Body[8:])))) {
				l.earlyCount++
			}
			if l.bodies[string(d.Body)] && !d.Redelivered {
				l.duplicateCount++
			}
			l.bodies[string(d.Body)], l.received[binary.BigEndian.Uint64(d.Body)] = true, true
			l.mu.Unlock()
			if d.DeliveryTag%100 == 0 {
				_ = d.Ack(true) // after a failure the broker redelivers them
			}
		}
		return amqp.ErrClosed
	})
}

func (l *loadFixture) getProgress() (confirmed, received int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.confirmed, len(l.received)
}

// waitForProgress fails if neither count changes for 4 minutes. A broker's dead-letter worker can
// stall for 3 minutes after a restart of 3.x.
func (l *loadFixture) waitForProgress(expectedConfirmed, expectedReceived int) {
	l.t.Helper()
	for last, lastProgressTime := -1, time.Now(); ; time.Sleep(10 * time.Millisecond) {
		confirmed, received := l.getProgress()
		if confirmed >= expectedConfirmed && received >= expectedReceived {
			return
		}
		if confirmed+received != last {
			last, lastProgressTime = confirmed+received, time.Now()
		}
		require.Less(l.t, time.Since(lastProgressTime), 4*time.Minute, "no progress with %d confirmed and %d received", confirmed, received)
	}
}

func TestKills(t *testing.T) {
	t.Parallel()
	l, n := newLoadFixture(t), *killMessageCount
	bridges := []*exec.Cmd{l.startBridge(), l.startBridge()}
	l.startConsumer()
	l.startProducer(n, 100*time.Millisecond, 3*time.Second)
	// Every third fault kills the broker. The last fault occurs after all messages are confirmed.
	faultCount := max(3, n/5000)
	for i := range faultCount {
		l.waitForProgress((i+1)*n/faultCount, 0)
		if i%3 == 2 {
			require.NoError(t, l.node.Kill())
			require.NoError(t, l.node.Restart())
		} else {
			killProcess(bridges[i%3])
			bridges[i%3] = l.startBridge()
		}
	}
	l.waitForProgress(n, n)

	for _, b := range bridges {
		require.NoError(t, b.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, b.Wait(), "a clean shutdown")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	assert.Zero(t, l.earlyCount)
	// A kill duplicates the unacknowledged messages: one prefetch window, and the publishes of both
	// bridges.
	assert.LessOrEqual(t, l.duplicateCount, faultCount*(DefaultPrefetch+len(bridges)*DefaultConcurrency))
	t.Logf("%d confirmed, %d received, %d duplicates, through %d kills of a bridge and %d of the broker",
		l.confirmed, len(l.received), l.duplicateCount, faultCount-faultCount/3, faultCount/3)
}

// TestLoadIsOnTimeAndUnique offers a second of load on fake time, where any
// lateness is the bridge's own waiting. BenchmarkBridgeLateness in bench measures real time.
func TestLoadIsOnTimeAndUnique(t *testing.T) {
	runSimulated(t, func(t *testing.T, f *fixture) {
		f.startBridge()
		random := rand.New(rand.NewPCG(1, 2))
		dueTimes := map[string]time.Time{}
		for i := range messagesPerSecond {
			delayMillis := 1000 + random.Int64N(15_000)
			dueTimes[strconv.Itoa(i)] = time.Now().Add(millisToDuration(delayMillis))
			f.publishToSource(strconv.Itoa(i), amqp.Table{delayHeader: delayMillis})
			time.Sleep(time.Second / messagesPerSecond)
		}
		for range messagesPerSecond {
			body := string(f.requireDelivery().Body)
			dueTime, ok := dueTimes[body]
			require.True(t, ok, "message %s is a duplicate", body)
			require.Zero(t, time.Since(dueTime), "lateness of message %s", body)
			delete(dueTimes, body)
		}
		f.requireNoDelivery(time.Hour)
	})
}
