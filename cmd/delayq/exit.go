package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/jsonmessage"
	"github.com/delayq/delayq/sqlite"
)

// The exit codes. Scripts depend on them; docs/reference/cli.md lists them.
const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2 // nothing was changed
	exitNotFound    = 3
	exitPartial     = 4
	exitRefused     = 5
	exitKeyNotLive  = 6
	exitInterrupted = 130
)

// exitError is an error that has its own exit code.
type exitError struct {
	code int
	error
}

func (e *exitError) Unwrap() error { return e.error }

func newExitError(code int, format string, args ...any) error {
	return &exitError{code, fmt.Errorf(format, args...)}
}

func newUsageError(format string, args ...any) error { return newExitError(exitUsage, format, args...) }

// reportError prints err to stderr and returns its exit code.
func (a *app) reportError(ctx context.Context, err error) int {
	if err == nil {
		return exitOK
	}
	code := exitFailed
	switch exitErr, ok := errors.AsType[*exitError](err); {
	case ok:
		code = exitErr.code
	case errors.Is(err, delayq.ErrUnconfirmed):
		code = exitPartial
	case errors.Is(err, delayq.ErrRefused):
		code = exitRefused
	case errors.Is(err, admin.ErrNoSuchQueue):
		code = exitNotFound
	case errors.Is(err, sqlite.ErrNoQueue):
		code = exitNotFound
		err = fmt.Errorf(`%w: check the path and queue= in the URL, or create the queue with "delayq provision"`, err)
	case errors.Is(err, delayq.ErrNotFound):
		code = exitKeyNotLive
	case errors.Is(err, delayq.ErrInvalid):
		code = exitUsage
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		code = exitInterrupted
		err = errors.New(strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
	}
	a.printDiagnosticf("%s", a.formatError(err))
	return code
}

// formatError masks passwords in err, escapes control characters and removes the "delayq: " prefixes.
func (a *app) formatError(err error) string {
	text := urlPasswordPattern.ReplaceAllString(a.secrets.maskText(err.Error()), "${1}"+passwordMask+"@")
	return formatPrintableLines(strings.ReplaceAll(strings.TrimSpace(text), "delayq: ", ""))
}

func formatPrintableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = jsonmessage.FormatPrintable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}
