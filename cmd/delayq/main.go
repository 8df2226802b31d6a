// Command delayq schedules, receives and inspects delayed messages, and manages a queue in a SQLite
// file or on a broker. See docs/reference/cli.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq/internal/amqp/transport"
	_ "github.com/delayq/delayq/memory"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
	_ "github.com/delayq/delayq/sqlite"
)

func main() {
	interrupts := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // subscribing to SIGHUP would override nohup
		interrupts = append(interrupts, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), interrupts...)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	// Ignoring SIGPIPE turns a closed pipe into a write error, so that the command can clean up.
	signal.Ignore(syscall.SIGPIPE)

	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv, clock: clock.New(), dial: transport.Dial, isInteractive: isTerminal(os.Stdin)}
	if isTerminal(os.Stdout) {
		a.terminalZone = time.Local
	}
	os.Exit(a.execute(ctx, os.Args[1:]))
}
