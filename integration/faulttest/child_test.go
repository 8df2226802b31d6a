package faulttest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/keystream"
)

// A client that a test kills, or whose memory it measures, is a child process: this test binary
// with a childConfig in envChild. It writes events to a pipe, which retains them after a kill, and
// stops at the end of its standard input.
const envChild = "DELAYQ_FAULT_CHILD"

type childConfig struct {
	Role, URL string
	// FirstNumber is the number of the first message. Each role defines the meaning of Count, Rate and
	// Duration.
	FirstNumber uint64
	Count, Rate int
	Duration    time.Duration
	// Lifetime, if nonzero, is the interval at which the child closes and reopens its handle.
	Lifetime time.Duration
	// KeyLimits, if nonzero, replaces the default limits of compaction.
	KeyLimits keystream.Limits
}

// role is the main function of a child. It runs until it completes or ctx is done.
type role func(ctx context.Context, q delayq.Delayer, s *childConfig) error

var roles = map[string]role{
	"produce": runProducer, "consume": runConsumer, "work": runWorker, "crash": runCrashingWorker,
	"schedule keys": scheduleKeys, "cancel keys": cancelKeys, "rewrite keys": rewriteKeys, "schedule and consume": scheduleAndConsume,
	"replica": runReplica,
}

type eventKind uint8

const (
	scheduleStarted   eventKind = iota + 1 // Schedule is about to be called
	scheduleConfirmed                      // it returned nil
	cancelStarted                          // a Cancel or a replacement is about to be called
	cancelConfirmed                        // it returned nil
	delivered                              // written before the delivery is settled
	memoryMapped                           // N is the number of bytes that the Go runtime has mapped
	heartbeat                              // the child is running and its queue responds
)

// event describes message N. Times are Unix nanoseconds.
type event struct {
	Kind    eventKind
	Attempt uint8
	N       uint64
	// Successor is the message that replaces N.
	Successor uint64
	At, Due   int64
}

func reportEvents(events ...event) {
	now := time.Now().UnixNano()
	for i := range events {
		events[i].At = now
	}
	if err := binary.Write(os.Stdout, binary.LittleEndian, events); err != nil {
		panic(err)
	}
}

// reportMemory reports a high-water mark, because the runtime never unmaps its heap.
// Unlike the resident size, it excludes the race detector's shadow memory.
func reportMemory() {
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(sample)
	reportEvents(event{Kind: memoryMapped, N: sample[0].Value.Uint64()})
}

func runChild(encoded string) error {
	var s childConfig
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
		time.Sleep(2 * operationTimeout)
		panic("the child did not exit within 2*operationTimeout of the end of its input")
	}()
	go func() {
		for range time.Tick(time.Second) {
			reportMemory()
		}
	}()
	defer reportMemory()
	initialGoroutines := goleak.IgnoreCurrent()
	for reopen := true; reopen; reopen = s.Lifetime > 0 && ctx.Err() == nil {
		if err := runHandle(ctx, &s); err != nil {
			return err
		}
	}
	return waitUntil(operationTimeout, func() error { return goleak.Find(initialGoroutines) })
}

func runHandle(ctx context.Context, s *childConfig) error {
	var q delayq.Delayer
	keyLimits := delayq.WithExtension(cmp.Or(s.KeyLimits, keystream.DefaultLimits()))
	// Open fails during an outage, so it is retried.
	if err := waitUntil(operationTimeout, func() (err error) {
		q, err = delayq.Open(context.Background(), s.URL, keyLimits)
		return err
	}); err != nil {
		return err
	}
	if s.Lifetime > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Lifetime)
		defer cancel()
	}
	return errors.Join(roles[s.Role](ctx, q, s), q.Close())
}

// waitUntil calls check until it returns nil. After timeout, it returns the last error.
func waitUntil(timeout time.Duration, check func() error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

type child struct {
	cmd   *exec.Cmd
	input io.Closer
	// exited is closed after every event has been recorded and err is set.
	exited chan struct{}
	err    error
	// peakMiB is updated every second and at a clean exit.
	peakMiB atomic.Int64
}

func startChild(t testing.TB, s childConfig, recordEvent func(event)) *child {
	t.Helper()
	encoded, err := json.Marshal(s)
	require.NoError(t, err)
	executable, err := os.Executable()
	require.NoError(t, err)
	c := &child{cmd: exec.Command(executable), exited: make(chan struct{})}
	var stderr bytes.Buffer
	c.cmd.Env = append(os.Environ(), envChild+"="+string(encoded), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	c.cmd.Stderr = &stderr
	c.input, err = c.cmd.StdinPipe()
	require.NoError(t, err)
	output, err := c.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, c.cmd.Start())
	go func() {
		defer close(c.exited)
		var e event
		for r := bufio.NewReader(output); binary.Read(r, binary.LittleEndian, &e) == nil; {
			if e.Kind == memoryMapped {
				c.peakMiB.Store(max(c.peakMiB.Load(), int64(e.N>>20)))
			} else {
				recordEvent(e)
			}
		}
		if err := c.cmd.Wait(); err != nil {
			c.err = fmt.Errorf("the child that runs %q: %w\n%s", s.Role, err, &stderr)
		}
	}()
	t.Cleanup(func() {
		_ = c.cmd.Process.Kill()
		<-c.exited
		if t.Failed() && stderr.Len() > 0 {
			t.Logf("the log of the child that runs %q ends:\n%s", s.Role, stderr.Bytes()[max(0, stderr.Len()-2000):])
		}
	})
	return c
}

func (c *child) wasKilled() bool { return !c.cmd.ProcessState.Exited() }

// kill sends SIGKILL and waits for the exit.
func (c *child) kill(t testing.TB) {
	t.Helper()
	_ = c.cmd.Process.Kill()
	<-c.exited
	require.True(t, c.wasKilled(), "the child exited before the kill: %v", c.err)
}

// stop requests a clean exit, in which the child checks for leaked goroutines.
func (c *child) stop(t testing.TB) {
	t.Helper()
	_ = c.input.Close()
	c.wait(t)
}

func (c *child) wait(t testing.TB) {
	t.Helper()
	<-c.exited
	require.NoError(t, c.err)
}
