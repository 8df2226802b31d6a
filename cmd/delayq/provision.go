package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq/internal/amqp/admin"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
)

// topologyResult is the output of provision and destroy.
type topologyResult struct {
	Queue       string            `json:"queue"`
	Exchanges   int               `json:"exchanges"`
	Queues      int               `json:"queues"`
	Permissions admin.Permissions `json:"permissions,omitzero"`
}

func newTopologyResult(q *admin.Queue, o admin.Objects) topologyResult {
	return topologyResult{Queue: q.Config.Queue, Exchanges: len(o.Exchanges), Queues: len(o.Queues)}
}

func (c topologyResult) String() string {
	return fmt.Sprintf("%q: %s and %s", c.Queue, formatQuantity(c.Exchanges, "exchange"), formatQuantity(c.Queues, "broker queue"))
}

// sqliteQueueResult is the output of provision for a SQLite file.
type sqliteQueueResult struct {
	Queue string `json:"queue"`
	File  string `json:"file"`
}

func newSQLiteQueueResult(q *sqliteadmin.Queue) sqliteQueueResult {
	return sqliteQueueResult{q.Config.Queue, q.Config.Path}
}

func newProvisionCommand(a *app) *cobra.Command {
	var definitions bool
	cmd := &cobra.Command{
		Use:   "provision",
		Short: "Create a queue ahead of time, or print its RabbitMQ definitions",
		Long: `Declare every exchange, queue and binding that the URL's queue can need. It is safe
to run again. Services can then add declare=false to the same URL, and run with
the permissions that this prints.

For a sqlite: URL it creates the file, the tables and the queue, as needed.`,
		Example: `  delayq provision
  delayq provision --definitions > orders.json && rabbitmqctl import_definitions orders.json`,
		Args: cobra.NoArgs,
		RunE: a.newAdminHandler(func(cmd *cobra.Command, q *admin.Queue) error {
			if definitions {
				return a.printDefinitions(q.Definitions())
			}
			declared, err := callWithTimeout(cmd.Context(), a, q.Provision)
			if err != nil {
				return err
			}
			c, p := newTopologyResult(q, declared), q.Permissions()
			c.Permissions = p
			text := fmt.Sprintf("provisioned %v\nA service with declare=false in its URL needs these permissions:\n"+
				"  configure  %s\n  write      %s\n  read       %s", c, p.Configure, p.Write, p.Read)
			if a.bridgeSource != "" {
				text += "\nThe bridge also needs the write permission on its --to exchange."
			}
			return a.printResult(c, text)
		}, func(cmd *cobra.Command, q *sqliteadmin.Queue) error {
			if err := a.runWithTimeout(cmd.Context(), q.Provision); err != nil {
				return err
			}
			return a.printResult(newSQLiteQueueResult(q), fmt.Sprintf("provisioned %v", q))
		}),
	}
	cmd.Flags().BoolVar(&definitions, "definitions", false, "print RabbitMQ definitions, and do not connect")
	a.addBridgeFlag(cmd)
	return cmd
}

func (a *app) printDefinitions(d admin.Definitions) error {
	if a.json {
		return a.printJSON(d)
	}
	text, err := json.Marshal(d, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return a.writeOutput(append(text, '\n'))
}
