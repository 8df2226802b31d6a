package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
)

// rescheduleResult is the output of reschedule.
type rescheduleResult struct {
	Rescheduled int       `json:"rescheduled"`
	Due         time.Time `json:"due"`
}

func newRescheduleCommand(a *app) *cobra.Command {
	var target delayq.Message // only At and After are set
	var shift time.Duration
	var isNow bool
	cmd := &cobra.Command{
		Use:   "reschedule KEY {--at TIME | --after DURATION | --by DURATION | --now}",
		Short: "Change the due time of a key's live message",
		Long: `Change the due time of a key's live message. It keeps its ID, body, headers and
attempt. A time in the past means now. The exit code is 6 if the key has no live message.`,
		Example: `  delayq reschedule order-42 --by 15m
  delayq reschedule order-42 --at '2030-03-01 09:00 Asia/Shanghai'
  delayq reschedule order-42 --now`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, keys []string) error {
			if cmd.Flags().Changed("now") && !isNow {
				return newUsageError("--now=false sets no due time: give one of --at, --after, --by and --now")
			}
			if err := delayq.ValidateKeys(keys...); err != nil {
				return err
			}
			if err := delayq.Validate(a.clock.Now(), target); err != nil {
				return err
			}
			return a.withExistingQueue(cmd, func(ctx context.Context, q delayq.Delayer) error {
				if cmd.Flags().Changed("by") {
					m, err := a.getMessage(ctx, q, keys[0])
					if err != nil {
						return err
					}
					target.At = m.Due.Add(shift)
				}
				due := target.Due(a.clock.Now())
				if err := a.runWithTimeout(ctx, func(ctx context.Context) error { return q.RescheduleMessage(ctx, keys[0], due) }); err != nil {
					return fmt.Errorf("reschedule %q: %w", keys[0], err)
				}
				return a.printResult(rescheduleResult{1, due.UTC()}, "rescheduled 1 message, due "+a.formatTime(due))
			})
		},
	}
	flags := cmd.Flags()
	flags.Var(newTimeFlag(&target.At, nil), "at", "the new due time, such as 2030-01-31T09:00:00Z or '2030-01-31 09:00 Asia/Shanghai'")
	flags.Var(&durationFlag{target: &target.After, minimum: noMinimum}, "after", "the new delay, counted from now")
	flags.Var(&durationFlag{target: &shift, minimum: noMinimum}, "by", "add this to the current due time; may be negative")
	flags.BoolVar(&isNow, "now", false, "make the message due now")
	cmd.MarkFlagsOneRequired("at", "after", "by", "now")
	cmd.MarkFlagsMutuallyExclusive("at", "after", "by", "now")
	return cmd
}
