// Command worker runs a Worker over the due messages of the queue at the URL in its argument, and
// prints each job as a line of JSON. The browser tests use it to check what a handler receives.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/sqlite"
)

func main() {
	if err := printDueJobs(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func printDueJobs(ctx context.Context, queueURL string) error {
	q, err := delayq.Open(ctx, queueURL)
	if err != nil {
		return err
	}
	defer q.Close()
	worker := delayq.Worker{Handler: func(_ context.Context, job delayq.Job) error {
		return json.NewEncoder(os.Stdout).Encode(map[string]any{"key": job.Key, "attempt": job.Attempt, "body": job.Body})
	}}
	_, err = worker.RunDue(ctx, q)
	return err
}
