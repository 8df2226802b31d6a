package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
)

// deadSettleAction holds what differs between redrive and purge.
type deadSettleAction struct {
	name, pastParticiple string
	settle               func(context.Context, delayq.Delayer, func(delayq.MessageInfo) bool) (int, error)
	redriveDelay         time.Duration
	// skipConfirmation is the value of purge's --yes, and always true for redrive.
	skipConfirmation bool
}

func newDeadRedriveCommand(a *app) *cobra.Command {
	action := &deadSettleAction{name: "redrive", pastParticiple: "redriven", settle: delayq.RedriveDeadLetters, skipConfirmation: true}
	cmd := newDeadSettleCommand(a, action)
	cmd.Short = "Schedule dead letters again, from attempt 1"
	cmd.Long = cmd.Short + ". One whose key is waiting again\nstays dead-lettered, so that it cannot replace the newer message."
	cmd.Flags().Var(&durationFlag{target: &action.redriveDelay}, "after", "the new delay (default: due now)")
	return cmd
}

func newDeadPurgeCommand(a *app) *cobra.Command {
	action := &deadSettleAction{name: "purge", pastParticiple: "purged", settle: delayq.PurgeDeadLetters}
	cmd := newDeadSettleCommand(a, action)
	cmd.Short = "Discard dead letters permanently"
	cmd.Flags().BoolVarP(&action.skipConfirmation, "yes", "y", false, "without IDs or --key, do not ask for confirmation on a terminal")
	return cmd
}

func newDeadSettleCommand(a *app, action *deadSettleAction) *cobra.Command {
	var all bool
	var filter deadLetterFilter
	cmd := &cobra.Command{
		Use: action.name + " {ID... | --key KEY | --all | --reason TEXT | -H NAME=VALUE | --since TIME | --before TIME}",
		Example: fmt.Sprintf("  delayq dead %s --key order-42\n  delayq dead %[1]s --reason timeout --since 2h\n  delayq dead %[1]s --all",
			action.name),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, ids []string) error {
			if all && len(ids)+len(filter.keys) > 0 {
				return newUsageError("invalid selection: --all cannot be combined with IDs or --key")
			}
			if err := filter.parseArguments(cmd, ids); err != nil {
				return err
			}
			if !all && !filter.hasIdentifiers() && !filter.hasConditions() {
				return newUsageError("invalid selection: pass IDs from 'delayq dead list', --key, --reason, --header, --since, --before or --all")
			}
			return a.withExistingQueue(cmd, func(ctx context.Context, q delayq.Delayer) error { return a.settleDeadLetters(ctx, q, action, &filter) })
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, action.name+" every dead letter that the other flags allow")
	filter.addFlags(a, cmd)
	return cmd
}

func (a *app) settleDeadLetters(ctx context.Context, q delayq.Delayer, action *deadSettleAction, filter *deadLetterFilter) error {
	matches := filter.matches
	if a.isInteractive && !action.skipConfirmation && !filter.hasIdentifiers() {
		remainingCount, err := a.countDeadLetters(ctx, q, filter)
		if err == nil && remainingCount > 0 {
			err = a.confirmAction(ctx, "Permanently discard "+formatQuantity(remainingCount, "dead letter")+"?")
		}
		if err != nil {
			return err
		}
		// The answer does not cover a message that was dead-lettered during the prompt.
		matches = func(m delayq.MessageInfo) bool {
			if remainingCount == 0 || !filter.matches(m) {
				return false
			}
			remainingCount--
			return true
		}
	}
	wrapper := &settlingQueue{Delayer: q, app: a, redriveDelay: action.redriveDelay, redrivenKeys: map[string]bool{}, bar: a.newProgressBar("settling", -1)}
	settledCount, err := action.settle(ctx, wrapper, matches)
	_ = wrapper.bar.Clear()
	switch {
	case err == nil:
		err = filter.checkAllMatched()
	case errors.Is(err, delayq.ErrStale) && !wrapper.hasFailed:
		err = cmp.Or[error](filter.checkAllMatched(), &exitError{exitRefused, err})
	}
	return errors.Join(err, a.printResult(map[string]int{action.pastParticiple: settledCount}, action.pastParticiple+" "+formatQuantity(settledCount, "message")))
}

// countDeadLetters counts the matches of filter, which has no identifiers. It verifies a count of 0, which
// the broker also reports while the queue has no leader.
func (a *app) countDeadLetters(ctx context.Context, q delayq.Delayer, filter *deadLetterFilter) (count int, err error) {
	if !filter.hasConditions() {
		if stats, err := callWithTimeout(ctx, a, q.Stats); err != nil || stats.Dead > 0 {
			return stats.Dead, err
		}
	}
	for m, err := range a.listMessages(ctx, q, delayq.Filter{State: delayq.StateDead}) {
		if err != nil {
			return 0, err
		}
		if filter.matches(m) {
			count++
		}
	}
	return count, nil
}
