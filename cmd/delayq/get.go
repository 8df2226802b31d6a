package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

func newGetCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "get KEY",
		Short: "Show the live message of a key",
		Long: `Show the live message of a key, without changing it. A message is live while it is
waiting, ready or in flight; a dead letter is not. The exit code is 6 if the key has none.`,
		Example: `  delayq get order-42
  delayq get order-42 --json | jq -r .due`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, keys []string) error {
			if err := delayq.ValidateKeys(keys...); err != nil {
				return err
			}
			return a.withExistingQueue(cmd, func(ctx context.Context, q delayq.Delayer) error {
				m, err := a.getMessage(ctx, q, keys[0])
				if err != nil {
					return err
				}
				return a.printResult(jsonmessage.NewRecord(m), a.formatMessage(m, len(m.Body)))
			})
		},
	}
}

// getMessage is GetMessage under --timeout, with the key in its error.
func (a *app) getMessage(ctx context.Context, q delayq.Delayer, key string) (delayq.MessageInfo, error) {
	m, err := callWithTimeout(ctx, a, func(ctx context.Context) (delayq.MessageInfo, error) { return q.GetMessage(ctx, key) })
	if err != nil {
		return m, fmt.Errorf("get %q: %w", key, err)
	}
	return m, nil
}
