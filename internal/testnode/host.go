package testnode

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
)

// cleanupScript blocks until its standard input closes, which happens at Close and at any exit of
// this process. The second rm removes files that the killed broker wrote during the first.
const cleanupScript = `read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }`

// host holds the resources that the nodes of one cluster share: a directory, a port mapper, and a
// process group that cleanupScript kills.
type host struct {
	installation
	dir            string
	epmdPort       int
	epmd           *exec.Cmd // leads the process group
	cleanupProcess *exec.Cmd
	cleanupInput   io.Closer
	referenceCount atomic.Int32
}

// newHost returns a host with a reference count of 1.
func newHost(in installation) (_ *host, err error) {
	h := &host{installation: in}
	if h.epmdPort, err = allocatePort(); err != nil {
		return nil, err
	}
	if h.dir, err = os.MkdirTemp("", "delayq-node-"); err != nil {
		return nil, err
	}
	if err := h.startProcesses(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(h.dir))
	}
	h.referenceCount.Store(1)
	return h, nil
}

func (h *host) startProcesses() (err error) {
	if err := os.WriteFile(filepath.Join(h.dir, ".erlang.cookie"), []byte(rand.Text()), 0o400); err != nil {
		return err
	}
	// The shell resolves epmd on the node's PATH instead of this process's.
	h.epmd = exec.Command("sh", "-c", "exec epmd")
	h.epmd.Env, h.epmd.SysProcAttr = h.buildEnv(), newGroupAttributes(0)
	if err := h.epmd.Start(); err != nil {
		return fmt.Errorf("start epmd: %w", err)
	}
	h.cleanupProcess = exec.Command("sh", "-c", cleanupScript, "cleanup", strconv.Itoa(h.epmd.Process.Pid), h.dir)
	h.cleanupProcess.SysProcAttr = newGroupAttributes(0) // a separate group does not receive the terminal's SIGINT
	if h.cleanupInput, err = h.cleanupProcess.StdinPipe(); err == nil {
		err = h.cleanupProcess.Start()
	}
	if err != nil {
		_ = h.epmd.Process.Kill()
		_ = h.epmd.Wait()
		return fmt.Errorf("start the cleanup process: %w", err)
	}
	return nil
}

// release decrements the reference count. At zero, it kills the processes and removes the
// directory.
func (h *host) release() error {
	if h.referenceCount.Add(-1) > 0 {
		return nil
	}
	_ = h.cleanupInput.Close()
	err := h.cleanupProcess.Wait()
	_ = h.epmd.Wait() // returns the expected SIGKILL status
	if err != nil {
		return fmt.Errorf("remove %s: %w", h.dir, err)
	}
	return nil
}

// buildEnv inherits only PATH, so the settings of the user's own broker have no effect.
func (h *host) buildEnv() []string {
	return []string{
		"PATH=" + h.getSearchPath(),
		"HOME=" + h.dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=" + loopback,
		"ERL_EPMD_PORT=" + strconv.Itoa(h.epmdPort),
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(h.dir, "absent"),
	}
}

// newCommand returns a command that runs a RabbitMQ script in the host's process group.
func (h *host) newCommand(ctx context.Context, script string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(h.scripts, script), args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = h.dir, h.buildEnv(), newGroupAttributes(h.epmd.Process.Pid)
	return cmd
}

const loopback = "127.0.0.1"

func formatAddress(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// portLocks holds a UDP socket for each allocated TCP port until this process exits. It keeps
// every test process, including this one, from allocating the port while no node listens on it.
var portLocks sync.Map

// allocatePort returns a port below the ephemeral range, which no outgoing connection can bind
// while a node is down.
func allocatePort() (int, error) {
	const minPort, portCount = 16000, 9000
	for range 100 {
		port := minPort + mathrand.IntN(portCount)
		lock, err := net.ListenPacket("udp", formatAddress(port))
		if err != nil {
			continue
		}
		portLocks.Store(port, lock)
		if l, err := net.Listen("tcp", formatAddress(port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, fmt.Errorf("no free port on %s from %d to %d", loopback, minPort, minPort+portCount)
}
