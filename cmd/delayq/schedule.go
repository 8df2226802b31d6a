package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// messageFlags describe one message.
type messageFlags struct {
	after                   time.Duration
	at, key, body, bodyFile string
	messageType, cron       string
	header                  []string
	ifAbsent                bool
}

// scheduleResult is the output of schedule. Due is set only for a single message.
type scheduleResult struct {
	Scheduled int       `json:"scheduled"`
	Due       time.Time `json:"due,omitzero"`
	// NextOccurrences is set only for a single message with a cron expression.
	NextOccurrences []time.Time `json:"next_occurrences,omitzero"`
}

func newScheduleCommand(a *app) *cobra.Command {
	var m messageFlags
	cmd := &cobra.Command{
		Use:   "schedule [FILE]",
		Short: "Schedule one message from flags, or many from a file",
		Long: `Schedule one message from flags, or one for each JSON line of FILE or standard
input. Every line is checked before any is sent. A line looks like this:

  {"after":"30m","key":"order-42","header":{"tenant":"acme"},"body":"not paid"}

Give "at" with a time instead of "after". A body is a string or any JSON value;
give a binary one as "body_base64". With "if_absent":true, a line does not replace
the live message of its key. "type" selects a worker's handler, and "cron" makes a
keyed message recur.`,
		Example: `  delayq schedule --after 30m --key order-42 --body 'not paid'
  delayq schedule --at 2030-01-31T09:00:00+01:00 --body-file card.png
  delayq schedule --after 1h --key digest --if-absent --body ''
  delayq schedule --cron 'CRON_TZ=Asia/Shanghai 0 9 * * *' --key digest --type email --body ''
  delayq schedule messages.jsonl`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			rawURL, _, err := a.resolveDurableURL(cmd)
			if err != nil {
				return err
			}
			flags := cmd.Flags()
			switch {
			case !slices.ContainsFunc([]string{"after", "at", "cron", "key", "type", "header", "body", "body-file"}, flags.Changed):
				return a.scheduleFile(cmd.Context(), rawURL, getFileArgument(args), m.ifAbsent)
			case len(args) > 0:
				return newUsageError("%q would be a FILE, which cannot be combined with the single-message flags: for a body, use --body", args[0])
			case !flags.Changed("body") && !flags.Changed("body-file"):
				// Otherwise `... | delayq schedule --after 1h` would silently discard its input.
				return newUsageError("the message has no body: give --body TEXT, --body '' for none, or --body-file FILE (- is standard input)")
			case flags.Changed("key") && m.key == "":
				return newUsageError("--key is empty")
			case flags.Changed("cron") && m.cron == "":
				return newUsageError("--cron is empty")
			case m.cron != "" && m.key == "":
				return newUsageError("--cron needs --key")
			case m.ifAbsent && m.key == "":
				return newUsageError("--if-absent needs --key")
			}
			msg, err := a.buildMessage(cmd, m)
			if err != nil {
				return err
			}
			return a.withQueue(cmd.Context(), rawURL, func(ctx context.Context, q delayq.Delayer) error { return a.scheduleMessage(ctx, q, msg) })
		},
	}
	flags := cmd.Flags()
	flags.Var(&durationFlag{target: &m.after, minimum: noMinimum}, "after", "the delay, such as 90s, 1h30m or 7d (default: due now)")
	flags.StringVar(&m.at, "at", "", "the due `time`, such as 2030-01-31T09:00:00Z or '2030-01-31 09:00 Asia/Shanghai'")
	flags.StringVar(&m.key, "key", "", "names the message for cancel, and replaces the one waiting under that `key`")
	flags.StringVar(&m.cron, "cron", "", "recur by this `expression`, such as '0 9 * * MON-FRI' (in UTC), 'CRON_TZ=Asia/Shanghai @daily' or '@every 90s'")
	flags.StringVar(&m.messageType, "type", "", "the message's `type`, by which a worker selects its handler")
	flags.StringArrayVarP(&m.header, "header", "H", nil, "a header as `name=value`; may be repeated")
	flags.StringVar(&m.body, "body", "", "the body, as `text`")
	flags.StringVar(&m.bodyFile, "body-file", "", "read the body from a `file`, byte for byte; - is standard input")
	flags.BoolVar(&m.ifAbsent, "if-absent", false, "keep the key's live message, if it has one; with a file, this applies to every line")
	cmd.MarkFlagsMutuallyExclusive("after", "at", "cron")
	cmd.MarkFlagsMutuallyExclusive("body", "body-file")
	return cmd
}

func (a *app) scheduleMessage(ctx context.Context, q delayq.Delayer, msg delayq.Message) error {
	if msg.IfAbsent { // Schedule does not report whether the key was live
		switch existing, err := a.getMessage(ctx, q, msg.Key); {
		case err == nil:
			return a.printResult(scheduleResult{Due: existing.Due.UTC()}, "scheduled 0 messages: the key has a live message, due "+a.formatTime(existing.Due))
		case !errors.Is(err, delayq.ErrNotFound):
			return err
		}
	}
	due := msg.Due(a.clock.Now())
	if err := a.runWithTimeout(ctx, func(ctx context.Context) error { return q.Schedule(ctx, msg) }); err != nil {
		return err
	}
	if msg.Cron != "" {
		return a.printSchedule(ctx, q, msg.Key)
	}
	return a.printResult(scheduleResult{Scheduled: 1, Due: due.UTC()}, "scheduled 1 message, due "+a.formatTime(due))
}

// printSchedule reads the schedule back, because one that already existed has kept its due time.
func (a *app) printSchedule(ctx context.Context, q delayq.Delayer, key string) error {
	result, text := scheduleResult{Scheduled: 1}, "scheduled 1 recurring message"
	m, err := a.getMessage(ctx, q, key)
	if err != nil {
		a.printDiagnosticf("the message is scheduled, but its next occurrences are unknown: %v", err)
	}
	for _, due := range listNextOccurrences(m) {
		if result.Due.IsZero() {
			result.Due, text = due.UTC(), text+", next due:"
		}
		result.NextOccurrences, text = append(result.NextOccurrences, due.UTC()), text+"\n  "+a.formatTime(due)
	}
	return a.printResult(result, text)
}

func (a *app) buildMessage(cmd *cobra.Command, m messageFlags) (msg delayq.Message, err error) {
	msg = delayq.Message{Key: m.key, Type: m.messageType, Cron: m.cron, After: m.after, Body: []byte(m.body), IfAbsent: m.ifAbsent}
	if cmd.Flags().Changed("at") {
		if msg.At, err = jsonmessage.ParseTime(m.at); err != nil {
			return msg, newUsageError("--at: %w", err)
		}
	}
	if msg.Header, err = parseHeaderFlags(m.header); err != nil {
		return msg, err
	}
	if cmd.Flags().Changed("body-file") {
		if msg.Body, err = a.readBody(cmd.Context(), m.bodyFile); err != nil {
			return msg, err
		}
	}
	return msg, delayq.Validate(a.clock.Now(), msg)
}

func (a *app) readBody(ctx context.Context, name string) ([]byte, error) {
	file, closeInput, err := a.openInput(name)
	if err != nil {
		return nil, err
	}
	defer closeInput()
	body, err := io.ReadAll(newInterruptibleReader(ctx, io.LimitReader(file, delayq.MaxBodyBytes+1)))
	switch {
	case len(body) > delayq.MaxBodyBytes:
		return nil, newUsageError("--body-file is over the limit of 8 MiB")
	case err != nil && ctx.Err() == nil:
		return nil, newUsageError("%w", err)
	}
	return body, err
}

// scheduleFile reads the file twice: first to validate it, then to schedule it.
func (a *app) scheduleFile(ctx context.Context, rawURL, name string, ifAbsent bool) error {
	file, closeInput, err := a.openInput(name)
	if err != nil {
		return err
	}
	defer closeInput()
	input, err := newReplayableInput(file)
	if err != nil {
		return fmt.Errorf("copy the input to a temporary file: %w", err)
	}
	defer input.close()

	total, ifAbsentCount := 0, 0
	bar := a.newProgressBar("checking", -1)
	err = a.validateLines(ctx, input.firstReader, ifAbsent, func(m delayq.Message) {
		if m.IfAbsent {
			ifAbsentCount++
		}
		if total++; total%progressThreshold == 0 {
			_ = bar.Set(total)
		}
	})
	_ = bar.Clear()
	if err != nil {
		return err
	}
	secondReader, err := input.newSecondReader()
	if err != nil {
		return err
	}
	return a.withQueue(ctx, rawURL, func(ctx context.Context, q delayq.Delayer) error {
		bar := a.newProgressBar("scheduling", total)
		scheduledCount, err := a.loadLines(ctx, q, readLines(secondReader, ifAbsent), func(n int) { _ = bar.Add(n) })
		_ = bar.Clear()
		if err != nil {
			return err
		}
		if scheduledCount != total {
			return newExitError(exitPartial, "the file changed while it was being sent: scheduled %s, but it had %d", formatQuantity(scheduledCount, "message"), total)
		}
		text := "scheduled " + formatQuantity(scheduledCount, "message")
		if ifAbsentCount > 0 {
			text += fmt.Sprintf(", %s of them only if the key was not live", humanize.Comma(int64(ifAbsentCount)))
		}
		return a.printResult(scheduleResult{Scheduled: scheduledCount}, text)
	})
}
