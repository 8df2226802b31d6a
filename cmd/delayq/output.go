package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// printResult writes v as JSON with --json, and otherwise text, in a single write.
func (a *app) printResult(v any, text string) error {
	if a.json {
		return a.printJSON(v)
	}
	return a.writeOutput([]byte(text + "\n"))
}

func (a *app) printJSON(v any) error {
	line, err := jsonmessage.Append(nil, v)
	if err != nil {
		return err
	}
	return a.writeOutput(line)
}

func (a *app) printJob(j delayq.Job) error {
	if a.json {
		return a.printJSON(jsonmessage.NewRecord(delayq.MessageInfo{Job: j}))
	}
	return a.writeOutput([]byte(jsonmessage.FormatPrintable(string(j.Body)) + "\n"))
}

func (a *app) writeOutput(b []byte) error {
	_, err := a.stdout.Write(b)
	return err
}

// printDiagnosticf writes one line to stderr.
func (a *app) printDiagnosticf(format string, args ...any) {
	_, _ = fmt.Fprintf(a.stderr, "delayq: "+format+"\n", args...)
}

// formatQuantity returns, for example, "1 message" or "1,200 messages".
func formatQuantity(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// progressThreshold is the minimum message count for which a progress bar is shown.
const progressThreshold = 10_000

// newProgressBar returns a bar that is visible only if stderr is a terminal and total is -1 (unknown)
// or at least progressThreshold. Clear it before printing.
func (a *app) newProgressBar(description string, total int) *progressbar.ProgressBar {
	out := io.Discard
	if isTerminal(a.stderr) && (total < 0 || total >= progressThreshold) {
		out = a.stderr
	}
	return progressbar.NewOptions(total,
		progressbar.OptionSetWriter(out),
		progressbar.OptionSetVisibility(out != io.Discard),
		progressbar.OptionSetDescription(description),
		progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionClearOnFinish(),
	)
}
