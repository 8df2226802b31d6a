package main

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
)

// commands lists the subcommands in the order of the help. Each has its own file.
var commands = []func(*app) *cobra.Command{
	newRunCommand,
	newServeCommand,
	newScheduleCommand,
	newReceiveCommand,
	newGetCommand,
	newListCommand,
	newRescheduleCommand,
	newCancelCommand,
	newStatsCommand,
	newDeadCommand,
	newProvisionCommand,
	newDestroyCommand,
	newDoctorCommand,
	newMigrateCommand,
	newBridgeCommand,
}

func init() { cobra.EnableCommandSorting = false }

// execute runs one command line and returns its exit code.
func (a *app) execute(ctx context.Context, args []string) int {
	a.secrets = newSecretMasker(args)
	root := &cobra.Command{
		Use:   "delayq",
		Short: "A delay queue: schedule a message now, receive it when it is due",
		Example: `  echo '{"after":"1.5s","body":"hello"}' | delayq run

  export DELAYQ_URL='sqlite:delayq.db?queue=orders'   # or amqp://localhost:5672/?queue=orders
  delayq schedule --after 30m --key order-42 --body 'not paid'
  delayq get order-42
  delayq cancel order-42
  delayq receive`,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			// Otherwise `destroy --url "$UNSET"` would act on the queue of DELAYQ_URL.
			if cmd.Flags().Changed("url") && a.url == "" {
				return errors.New("--url is empty")
			}
			if cmd.Flags().Changed(managementFlag) && a.managementURL == "" {
				return errors.New("--management-url is empty")
			}
			return nil
		},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	a.timeout = 30 * time.Second
	flags := root.PersistentFlags()
	flags.StringVar(&a.url, "url", "", "the queue's `URL`, such as sqlite:PATH?queue=NAME or amqp://user:pass@host/vhost?queue=NAME (default $DELAYQ_URL)")
	flags.BoolVar(&a.json, "json", false, "print JSON, one value per line")
	flags.Var(&durationFlag{target: &a.timeout, minimum: time.Millisecond}, "timeout", "the timeout of each broker or database operation")
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	root.SetArgs(append([]string{}, args...))       // given nil, cobra reads os.Args
	root.SetOut(maskingWriter{a.stdout, a.secrets}) // cobra quotes an unknown help topic
	root.SetErr(maskingWriter{a.stderr, a.secrets})

	// Cobra's errors are untyped, so any error returned before RunE starts is a usage error.
	started := false
	addStartHook(root, func() { started = true })
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		err = newUsageError("%w\nSee '%s --help'.", err, cmd.CommandPath())
	}
	return a.reportError(ctx, err)
}

func addStartHook(cmd *cobra.Command, f func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			f()
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		addStartHook(sub, f)
	}
}
