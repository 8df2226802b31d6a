package testnode

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

// Start launches a node that is closed at the end of the test, and logs its last log lines if the
// test fails. It skips the test under -short, or if the broker or a requested plugin is absent.
func Start(tb testing.TB, opts ...Option) *Node {
	tb.Helper()
	return StartCluster(tb, 1, opts...)[0]
}

// StartCluster is Start for several nodes joined in one cluster.
func StartCluster(tb testing.TB, size int, opts ...Option) []*Node {
	tb.Helper()
	Require(tb, opts...)
	nodes, err := LaunchCluster(tb.Context(), size, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	for _, n := range nodes {
		tb.Cleanup(func() {
			if tb.Failed() {
				tb.Logf("last log lines of %s:\n%s", n.name, n.readLogTail())
			}
			if err := n.Close(); err != nil {
				tb.Error(err)
			}
		})
	}
	return nodes
}

// Require skips or fails a test just as Start would, and starts nothing.
func Require(tb testing.TB, opts ...Option) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("-short skips tests on a real RabbitMQ node")
	}
	err := Available(opts...)
	if errors.Is(err, ErrNoPlugin) || errors.Is(err, ErrNoBroker) && os.Getenv(envRequire) != "1" {
		reportSkip(tb.Name(), err)
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}

var reportedSkips sync.Map

// reportSkip prints the skip reason once per top-level test, because go test prints it only with
// -v. The go command hides the output of a passing package, so the line is written directly to
// that command's standard error, or else to the terminal.
func reportSkip(test string, reason error) {
	topLevelTest, _, _ := strings.Cut(test, "/")
	if _, isReported := reportedSkips.LoadOrStore(topLevelTest, true); isReported || testing.Verbose() {
		return
	}
	out := os.Stderr
	if f, err := os.OpenFile(findConsolePath(), os.O_WRONLY, 0); err == nil {
		defer func() { _ = f.Close() }()
		out = f
	}
	_, _ = fmt.Fprintf(out, "skip\t%s: %v\n", test, reason)
}

// findConsolePath never returns a regular file, where a second writer would overwrite the first.
func findConsolePath() string {
	parent := fmt.Sprintf("/proc/%d/", os.Getppid())
	name, _ := os.ReadFile(parent + "comm")
	if info, err := os.Stat(parent + "fd/2"); err == nil && string(name) == "go\n" && !info.Mode().IsRegular() {
		return parent + "fd/2"
	}
	return "/dev/tty"
}
