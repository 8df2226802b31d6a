// Package testnode runs private RabbitMQ nodes for tests and benchmarks. A node listens only on
// loopback, stores its files in a temporary directory, and does not outlive the process that
// started it.
//
// DELAYQ_TEST_RABBITMQ is the rabbitmq-server to run; the default is the one on PATH.
// DELAYQ_TEST_PLUGINS_DIR is a directory that contains the delayed-message plugin.
// DELAYQ_TEST_REQUIRE_BROKER=1 makes Start fail instead of skip if no broker is installed.
package testnode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/delayq/delayq/internal/amqp/transport"
)

// operationTimeout bounds each start, stop and rabbitmqctl call, on an overloaded machine too.
const operationTimeout = 3 * time.Minute

// Node is one RabbitMQ node. Its methods are safe for concurrent use.
type Node struct {
	host                    *host
	name, dir               string
	port, distPort, tlsPort int
	managementPort          int

	vm      atomic.Pointer[vm]
	version atomic.Pointer[string]

	mu     sync.Mutex // serializes starts and Close
	closed bool
}

// vm is one run of a node's Erlang VM.
type vm struct {
	*os.Process
	exited chan struct{}
}

// URL is "amqp://guest:guest@127.0.0.1:PORT/".
func (n *Node) URL() string { return "amqp://guest:guest@" + n.Addr() + "/" }

// Addr is the host and port of the AMQP listener.
func (n *Node) Addr() string { return formatAddress(n.port) }

// ManagementURL is "http://127.0.0.1:PORT", without credentials. It needs
// WithManagement. The broker starts its plugins before it accepts AMQP.
func (n *Node) ManagementURL() string { return "http://" + formatAddress(n.managementPort) }

// Name is the node's name in its cluster, as rabbitmqctl prints it.
func (n *Node) Name() string { return n.name }

// Version is the broker's version, such as "4.2.5".
func (n *Node) Version() string { return *n.version.Load() }

// HasNativeDelay reports whether version is RabbitMQ 4.4 or later. It does not probe, so that a
// test can verify the probe against it.
func HasNativeDelay(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > 4 || (major == 4 && minor >= 4))
}

// PID is the process ID of the node's latest run.
func (n *Node) PID() int { return n.vm.Load().Pid }

// DataDirectory is the directory under which the node stores its queues and streams.
func (n *Node) DataDirectory() string { return n.getPath("data") }

// Kill sends SIGKILL and waits for the node to exit. It does nothing if the node is down.
func (n *Node) Kill() error { return n.signalAndWait(syscall.SIGKILL) }

// Stop shuts the node down cleanly and waits for it to exit. It does nothing if the node is down.
func (n *Node) Stop() error { return n.signalAndWait(resumeSignal, syscall.SIGTERM) }

// SuspendProcess sends SIGSTOP. The node's sockets stay open, but it does not respond.
func (n *Node) SuspendProcess() error { return n.vm.Load().Signal(suspendSignal) }

// ResumeProcess sends SIGCONT, which undoes SuspendProcess.
func (n *Node) ResumeProcess() error { return n.vm.Load().Signal(resumeSignal) }

// Restart stops the node if it is up, starts it with the same ports and data,
// and returns once it accepts AMQP. A cluster's node waits for its peers, so
// restart a cluster that is completely down with concurrent calls.
func (n *Node) Restart() error { return n.bootNode(context.Background()) }

// Ctl runs rabbitmqctl against the node and returns its output.
func (n *Node) Ctl(args ...string) (string, error) { return n.runCtl(context.Background(), args...) }

// Log returns the log output of all runs of the node.
func (n *Node) Log() string {
	text, err := os.ReadFile(n.getPath("output"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Close kills the node. Closing the last node of a cluster also removes the cluster's files.
func (n *Node) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil
	}
	n.closed = true
	return errors.Join(n.Kill(), n.host.release())
}

func (n *Node) signalAndWait(signals ...os.Signal) error {
	v := n.vm.Load()
	if v == nil {
		return nil
	}
	for _, sig := range signals {
		if err := v.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("signal %s: %w", n.name, err)
		}
	}
	select {
	case <-v.exited:
		return nil
	case <-time.After(operationTimeout):
		return n.wrapWithLog(fmt.Errorf("still running after %v", operationTimeout))
	}
}

func (n *Node) bootNode(ctx context.Context) error {
	if err := n.Stop(); err != nil {
		return err
	}
	if err := n.startProcess(); err != nil {
		return fmt.Errorf("start %s: %w", n.name, err)
	}
	return n.waitForAMQP(ctx)
}

func (n *Node) startProcess() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return errors.New("the node is closed")
	}
	if err := n.Kill(); err != nil { // a concurrent Restart may have started a process
		return err
	}
	output, err := os.OpenFile(n.getPath("output"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	cmd := n.host.newCommand(context.Background(), "rabbitmq-server")
	cmd.Env = append(cmd.Env, n.buildEnv()...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return err
	}
	v := &vm{Process: cmd.Process, exited: make(chan struct{})}
	n.vm.Store(v)
	go func() {
		_ = cmd.Wait() // the log contains the cause
		close(v.exited)
	}()
	return nil
}

func (n *Node) waitForAMQP(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	for {
		conn, err := transport.Dial(ctx, transport.Target{URL: n.URL(), Name: "testnode"})
		if err == nil {
			n.version.Store(new(conn.Version()))
			return conn.Close()
		}
		select {
		case <-n.vm.Load().exited:
			return n.wrapWithLog(errors.New("exited while starting"))
		case <-ctx.Done():
			return n.wrapWithLog(fmt.Errorf("does not accept AMQP (%w): %w", err, ctx.Err()))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (n *Node) runCtl(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	cmd := n.host.newCommand(ctx, "rabbitmqctl", append([]string{"--node", n.name}, args...)...)
	cmd.Env = append(cmd.Env, n.buildEnv()...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("rabbitmqctl %s: %w\n%s", strings.Join(args[:min(1, len(args))], ""), err, out)
	}
	return string(out), err
}

func (n *Node) wrapWithLog(err error) error {
	return fmt.Errorf("node %s: %w; last log lines:\n%s", n.name, err, n.readLogTail())
}

func (n *Node) readLogTail() string {
	lines := strings.SplitAfter(n.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-60):], "")
}
