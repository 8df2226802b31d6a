package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
)

// app holds the process environment and the global flags that all commands share.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	clock          clock.Clock
	dial           transport.Dialer
	isInteractive  bool           // stdin is a terminal
	terminalZone   *time.Location // the local time zone if stdout is a terminal, and otherwise nil

	secrets secretMasker

	url           string
	managementURL string
	bridgeQueue   string
	bridgeSource  string
	json          bool
	timeout       time.Duration
}

// The schemes whose queues are not on a broker.
const memoryScheme, sqliteScheme = "memory", "sqlite"

// resolveQueueURL returns --url, DELAYQ_URL or the default, and its scheme.
func (a *app) resolveQueueURL() (rawURL, scheme string, err error) {
	rawURL = cmp.Or(a.url, a.getenv("DELAYQ_URL"), "memory://")
	u, err := delayq.ParseURL(rawURL)
	if err != nil {
		return "", "", err
	}
	return rawURL, u.Scheme, nil
}

// resolveDurableURL is resolveQueueURL, but returns a usage error for a memory URL.
func (a *app) resolveDurableURL(cmd *cobra.Command) (rawURL, scheme string, err error) {
	if rawURL, scheme, err = a.resolveQueueURL(); scheme == memoryScheme {
		err = newUsageError("'%s' needs a file or a broker: a memory:// queue starts empty and is lost when this process exits.\n"+
			"Set --url or DELAYQ_URL, such as 'sqlite:delayq.db' or 'amqp://localhost:5672/?queue=orders', or try 'delayq run'.", cmd.CommandPath())
	}
	return rawURL, scheme, err
}

// withDurableQueue runs f on the queue that the URL names, which must be in a file or on a broker.
func (a *app) withDurableQueue(cmd *cobra.Command, f func(context.Context, delayq.Delayer) error) error {
	rawURL, _, err := a.resolveDurableURL(cmd)
	if err != nil {
		return err
	}
	return a.withQueue(cmd.Context(), rawURL, f)
}

// withExistingQueue is withDurableQueue for a command that must not create the queue.
func (a *app) withExistingQueue(cmd *cobra.Command, f func(context.Context, delayq.Delayer) error) error {
	return a.newAdminHandler(func(cmd *cobra.Command, q *admin.Queue) error {
		if err := a.runWithTimeout(cmd.Context(), q.RequireExists); err != nil {
			return err
		}
		return a.withDurableQueue(cmd, f)
	}, func(cmd *cobra.Command, q *sqliteadmin.Queue) error {
		return a.withQueue(cmd.Context(), q.FormatURL("declare", "false"), f)
	})(cmd, nil)
}

// newAdminHandler returns a RunE that calls onBroker or onSQLite, as the URL selects, without opening the queue.
func (a *app) newAdminHandler(
	onBroker func(*cobra.Command, *admin.Queue) error, onSQLite func(*cobra.Command, *sqliteadmin.Queue) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		rawURL, scheme, err := a.resolveDurableURL(cmd)
		if err != nil {
			return err
		}
		if scheme == sqliteScheme {
			if index := slices.IndexFunc(brokerFlags, cmd.Flags().Changed); index >= 0 {
				return newUsageError("--%s applies only to RabbitMQ, and the URL names a SQLite file", brokerFlags[index])
			}
			return a.withSQLiteAdmin(rawURL, func(q *sqliteadmin.Queue) error { return onSQLite(cmd, q) })
		}
		var q *admin.Queue
		switch {
		case cmd.Flags().Changed(bridgeFlag):
			q, err = admin.NewBridge(rawURL, a.bridgeSource, a.bridgeQueue)
		case a.bridgeQueue != "":
			err = newUsageError("--bridge-queue needs --bridge-from")
		default:
			q, err = admin.New(rawURL)
		}
		if err != nil {
			return err
		}
		q.Dial = a.dial
		managementURL := cmp.Or(a.managementURL, a.getenv("DELAYQ_MANAGEMENT_URL"))
		if cmd.Flags().Lookup(managementFlag) != nil && managementURL != "" {
			if err := q.UseManagement(managementURL); err != nil {
				return err
			}
		}
		return onBroker(cmd, q)
	}
}

func (a *app) withSQLiteAdmin(rawURL string, f func(*sqliteadmin.Queue) error) error {
	q, err := sqliteadmin.New(rawURL, a.clock)
	if err != nil {
		return err
	}
	defer q.Close()
	return f(q)
}

// brokerFlags are the flags that have no meaning for a SQLite file.
var brokerFlags = []string{managementFlag, bridgeFlag, "bridge-queue", "definitions", "old-topology"}

const (
	managementFlag = "management-url"
	bridgeFlag     = "bridge-from"
)

func (a *app) addBridgeFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.bridgeSource, bridgeFlag, "", "act on this source `exchange` and its bridge's objects, instead of the URL's queue")
	cmd.Flags().StringVar(&a.bridgeQueue, "bridge-queue", "", "that bridge's --queue `name` (default bridge.FROM)")
}

func (a *app) addManagementFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.managementURL, managementFlag, "",
		"the management API's `URL`, such as http://host:15672; credentials default to those of --url (default $DELAYQ_MANAGEMENT_URL)")
}

func (a *app) withQueue(ctx context.Context, rawURL string, f func(context.Context, delayq.Delayer) error, opts ...delayq.Option) error {
	opts = append([]delayq.Option{delayq.WithClock(a.clock), delayq.WithLogger(a.newLogger(slog.LevelWarn)), topology.WithDialer(a.dial)}, opts...)
	var q delayq.Delayer
	err := a.runWithTimeout(ctx, func(ctx context.Context) (err error) {
		q, err = delayq.Open(ctx, rawURL, opts...)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(f(ctx, q), q.Close())
}

func (a *app) newLogger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: level}))
}

// runWithTimeout runs f under --timeout. Without a deadline, library calls block for the whole of an
// outage.
func (a *app) runWithTimeout(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := a.clock.WithTimeout(ctx, a.timeout)
	defer cancel()
	err := f(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		// The cause, such as an alarm or an outage, is in err.
		return fmt.Errorf("not completed within %v (--timeout): %w", a.timeout, err)
	}
	return err
}

// runUninterruptible is runWithTimeout, but ignores the cancellation of ctx.
func (a *app) runUninterruptible(ctx context.Context, f func(context.Context) error) error {
	return a.runWithTimeout(context.WithoutCancel(ctx), f)
}

// callWithTimeout is runWithTimeout for a function that returns a result.
func callWithTimeout[T any](ctx context.Context, a *app, f func(context.Context) (T, error)) (result T, err error) {
	err = a.runWithTimeout(ctx, func(ctx context.Context) error {
		result, err = f(ctx)
		return err
	})
	return result, err
}

// ignoreInterrupt returns nil if err results from the cancellation of ctx, and otherwise err.
func ignoreInterrupt(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
