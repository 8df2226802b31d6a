package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
)

func newDeadCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead",
		Short: "List, redrive or purge the messages that failed",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newDeadListCommand(a), newDeadRedriveCommand(a), newDeadPurgeCommand(a))
	return cmd
}

func newDeadListCommand(a *app) *cobra.Command {
	var filter deadLetterFilter
	options := listOptions{filter: delayq.Filter{State: delayq.StateDead}, matches: filter.matches}
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show dead letters, oldest first, without removing them",
		Long: `Show dead letters, oldest first, without removing them. The plain output
truncates long bodies. With --json it is complete, in a form that schedule reads back.`,
		Example: `  delayq dead list --reason timeout -H tenant=acme --since 2h`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := filter.parseArguments(cmd, nil); err != nil {
				return err
			}
			return a.withExistingQueue(cmd, func(ctx context.Context, q delayq.Delayer) error { return a.printListing(ctx, q, options) })
		},
	}
	filter.addFlags(a, cmd)
	options.addPagingFlags(cmd)
	return cmd
}
