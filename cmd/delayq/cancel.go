package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// maxConcurrentLookups lets many GetMessage calls share one round trip to the broker.
const maxConcurrentLookups = 32

// cancelResult is the output of cancel. Cancelled counts the keys, live or not.
type cancelResult struct {
	Cancelled int         `json:"cancelled"`
	Keys      []keyStatus `json:"keys"`
}

// keyStatus reports whether a key had a live message. IsLive is nil if the lookup failed.
type keyStatus struct {
	Key       string `json:"key,omitzero"`
	KeyBase64 []byte `json:"key_base64,omitzero"`
	IsLive    *bool  `json:"live"`
}

func newCancelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "cancel KEY...",
		Short: "Cancel the message waiting under each key",
		Long: `Cancel the message waiting under each key, and report which keys had a live message
just before. A key with no message is not an error. Dead letters are not affected.`,
		Example: `  delayq cancel order-42
  xargs delayq cancel < keys.txt`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, keys []string) error {
			if err := delayq.ValidateKeys(keys...); err != nil {
				return err
			}
			return a.withExistingQueue(cmd, func(ctx context.Context, q delayq.Delayer) error { return a.cancelKeys(ctx, q, keys) })
		},
	}
}

// cancelKeys cancels every key, even if the lookup of some fails.
func (a *app) cancelKeys(ctx context.Context, q delayq.Delayer, keys []string) error {
	statuses, lookupErr := callWithTimeout(ctx, a, func(ctx context.Context) ([]keyStatus, error) { return lookUpKeys(ctx, q, keys) })
	if err := a.runWithTimeout(ctx, func(ctx context.Context) error { return q.Cancel(ctx, keys...) }); err != nil {
		return err
	}
	if lookupErr != nil {
		a.printDiagnosticf("every key is cancelled, but the lookup of some failed: %s", a.formatError(lookupErr))
	}
	var text strings.Builder
	text.WriteString("cancelled " + formatQuantity(len(keys), "key"))
	for i, status := range statuses {
		label := "unknown"
		if status.IsLive != nil {
			label = map[bool]string{true: "live", false: "not live"}[*status.IsLive]
		}
		fmt.Fprintf(&text, "\n  %-8s  %s", label, jsonmessage.FormatPrintable(keys[i]))
	}
	return a.printResult(cancelResult{len(keys), statuses}, text.String())
}

// lookUpKeys returns a status for each key, and the first error.
func lookUpKeys(ctx context.Context, q delayq.Delayer, keys []string) ([]keyStatus, error) {
	statuses := make([]keyStatus, len(keys))
	var lookups errgroup.Group
	lookups.SetLimit(maxConcurrentLookups)
	for i, key := range keys {
		statuses[i].Key, statuses[i].KeyBase64 = jsonmessage.EncodeKey(key)
		lookups.Go(func() error {
			_, err := q.GetMessage(ctx, key)
			if err != nil && !errors.Is(err, delayq.ErrNotFound) {
				return err
			}
			statuses[i].IsLive = new(err == nil)
			return nil
		})
	}
	return statuses, lookups.Wait()
}
