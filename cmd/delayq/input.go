package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strings"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// openInput opens a file, or standard input for "-".
func (a *app) openInput(name string) (file io.Reader, closeInput func(), err error) {
	if name == "-" {
		if isTerminal(a.stdin) {
			a.printDiagnosticf("reading standard input; end it with Ctrl-D")
		}
		return a.stdin, func() {}, nil
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, nil, newUsageError("%w", err)
	}
	return f, func() { _ = f.Close() }, nil
}

// getFileArgument returns the optional FILE argument, or "-" if it is absent.
func getFileArgument(args []string) string {
	if len(args) == 0 {
		return "-"
	}
	return args[0]
}

// newInterruptibleReader returns a reader of r that fails when ctx is done. A direct read from a
// terminal or a pipe would keep blocking after an interrupt.
func newInterruptibleReader(ctx context.Context, r io.Reader) io.ReadCloser {
	out, in := io.Pipe()
	stopWatching := context.AfterFunc(ctx, func() { in.CloseWithError(ctx.Err()) })
	go func() {
		defer stopWatching()
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}

// confirmAction prints question to stderr, and returns an error unless the answer is "y" or "yes".
func (a *app) confirmAction(ctx context.Context, question string) error {
	_, _ = fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	in := newInterruptibleReader(ctx, a.stdin)
	defer func() { _ = in.Close() }()
	answer, err := bufio.NewReader(in).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return newExitError(exitRefused, "not confirmed; nothing was changed")
	}
	return nil
}

// readLines is jsonmessage.Read, and sets IfAbsent on every message if ifAbsent is true.
func readLines(r io.Reader, ifAbsent bool) iter.Seq2[jsonmessage.Line, error] {
	return func(yield func(jsonmessage.Line, error) bool) {
		for line, err := range jsonmessage.Read(r) {
			if line.IfAbsent = line.IfAbsent || ifAbsent; !yield(line, err) {
				return
			}
		}
	}
}

// validateLines passes each message of r to f, and returns an error at the first invalid line.
func (a *app) validateLines(ctx context.Context, r io.Reader, ifAbsent bool, f func(delayq.Message)) error {
	in := newInterruptibleReader(ctx, r)
	defer func() { _ = in.Close() }()
	now := a.clock.Now()
	for line, err := range readLines(in, ifAbsent) {
		if err == nil {
			if err = delayq.Validate(now, line.Message); err != nil {
				err = &jsonmessage.LineError{Number: line.Number, Cause: err}
			}
		}
		if errors.Is(err, context.Canceled) {
			return err
		} else if err != nil {
			return newUsageError("%w; nothing was scheduled", err)
		}
		f(line.Message)
	}
	return nil
}
