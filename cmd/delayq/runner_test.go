package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// cliRunner runs command lines in this process. Its methods have value receivers, so that a with*
// method changes only a copy.
type cliRunner struct {
	t             *testing.T
	ctx           context.Context
	clock         clock.Clock
	dial          transport.Dialer
	url           string // DELAYQ_URL
	managementURL string // DELAYQ_MANAGEMENT_URL
	isInteractive bool
	terminalZone  *time.Location
	stdin         io.Reader
	stdout        io.Writer // nil to capture
}

func newCLIRunner(t *testing.T, url string) cliRunner {
	return cliRunner{t: t, ctx: t.Context(), clock: clock.New(), dial: transport.Dial, url: url, stdin: strings.NewReader("")}
}

// runSimulated runs f with a simulated broker in a synctest bubble.
func runSimulated(t *testing.T, scheme string, f func(*testing.T, cliRunner, *simbroker.Broker)) {
	synctest.Test(t, func(t *testing.T) {
		cli := newCLIRunner(t, scheme+"://user:s3cret@sim/?queue=q")
		sim := simbroker.New(cli.clock, simbroker.WithPlugin())
		defer sim.Close()
		cli.dial = sim.Dial
		f(t, cli, sim)
	})
}

// runOnSimulatedBackends calls runSimulated for each broker backend.
func runOnSimulatedBackends(t *testing.T, f func(*testing.T, cliRunner, *simbroker.Broker)) {
	for _, scheme := range []string{"amqp", "amqp+plugin"} {
		t.Run(scheme, func(t *testing.T) { runSimulated(t, scheme, f) })
	}
}

func (cli cliRunner) withStdin(text string) cliRunner {
	cli.stdin = strings.NewReader(text)
	return cli
}

// syncBuffer is a buffer that is safe for concurrent use.
type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (s *syncBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buf.Write(p)
}

func (s *syncBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.buf.String()
}

type process struct {
	t              *testing.T
	args           []string
	stdout, stderr syncBuffer
	interrupt      func()
	code           chan int
}

func (cli cliRunner) startCommand(args ...string) *process {
	ctx, cancel := context.WithCancel(cli.ctx)
	p := &process{t: cli.t, args: args, interrupt: cancel, code: make(chan int, 1)}
	a := &app{stdin: cli.stdin, stdout: cli.stdout, stderr: &p.stderr, clock: cli.clock, dial: cli.dial, isInteractive: cli.isInteractive, terminalZone: cli.terminalZone}
	a.getenv = func(name string) string {
		return map[string]string{"DELAYQ_URL": cli.url, "DELAYQ_MANAGEMENT_URL": cli.managementURL}[name]
	}
	if a.stdout == nil {
		a.stdout = &p.stdout
	}
	go func() {
		defer cancel()
		p.code <- a.execute(ctx, args)
	}()
	return p
}

// requireExit waits for the command, requires the exit code and returns stdout.
func (p *process) requireExit(code int) string {
	p.t.Helper()
	actual := <-p.code
	require.Equal(p.t, code, actual, "delayq %q\n%s%s", p.args, &p.stdout, &p.stderr)
	require.NotContains(p.t, p.stdout.String()+p.stderr.String(), "s3cret")
	return p.stdout.String()
}

// requireSuccess runs a command, requires exitOK and returns stdout.
func (cli cliRunner) requireSuccess(args ...string) string {
	cli.t.Helper()
	return cli.startCommand(args...).requireExit(exitOK)
}

// requireFailure runs a command, requires the exit code and returns stdout followed by stderr.
func (cli cliRunner) requireFailure(code int, args ...string) string {
	cli.t.Helper()
	p := cli.startCommand(args...)
	return p.requireExit(code) + p.stderr.String()
}

// decodeLines decodes one JSON value from each line.
func decodeLines[T any](t *testing.T, lines string) []T {
	t.Helper()
	var values []T
	for line := range strings.Lines(lines) {
		var v T
		require.NoError(t, json.Unmarshal([]byte(line), &v), line)
		values = append(values, v)
	}
	return values
}

// brokenPipe fails every write.
type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

// withFailingDialer makes every connection attempt fail.
func (cli cliRunner) withFailingDialer() cliRunner {
	cli.dial = transport.Dialer(func(context.Context, transport.Target) (transport.Conn, error) {
		return nil, errors.New("connection refused")
	})
	return cli
}

// withChannel runs f on a new connection to the runner's broker.
func (cli cliRunner) withChannel(f func(transport.Channel, *admin.Queue) error) {
	cli.t.Helper()
	q, err := admin.New(cli.url)
	require.NoError(cli.t, err)
	conn, err := cli.dial(cli.ctx, q.Targets[0])
	require.NoError(cli.t, err)
	defer conn.Abort()
	require.NoError(cli.t, transport.WithChannel(conn, func(ch transport.Channel) error { return f(ch, q) }))
}

// withParameters appends params to the URL's query.
func (cli cliRunner) withParameters(params string) cliRunner {
	cli.url += "&" + params
	return cli
}

// runDoctor returns the results by check name, and requires a fix with each failure.
func (cli cliRunner) runDoctor(code int) map[string]admin.CheckResult {
	cli.t.Helper()
	results := map[string]admin.CheckResult{}
	for _, f := range decodeLines[admin.CheckResult](cli.t, cli.startCommand("doctor", "--json").requireExit(code)) {
		if f.Status != admin.Warned { // a warning may have a fix
			require.Equal(cli.t, f.Status == admin.Failed, f.Fix != "", f)
		}
		results[f.Check] = f
	}
	return results
}
