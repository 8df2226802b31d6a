package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/testnode"
)

// BenchmarkSchedule loads a million messages through the library and through the
// command. Run it with -benchtime 1x.
func BenchmarkSchedule(b *testing.B) {
	const lineCount = 1_000_000
	body := strings.Repeat("x", 128)
	url := testnode.Start(b).URL()
	runCommand := func(b *testing.B, stdin io.Reader, args ...string) {
		var stderr syncBuffer
		a := &app{stdin: stdin, stdout: io.Discard, stderr: &stderr, getenv: os.Getenv, clock: clock.New(), dial: transport.Dial}
		require.Equal(b, exitOK, a.execute(context.Background(), append(args, "--url", url)), stderr.String())
	}
	runBenchmark := func(name string, load func(*testing.B)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				load(b)
			}
			b.ReportMetric(float64(b.N*lineCount)/b.Elapsed().Seconds(), "messages/s")
			runCommand(b, nil, "destroy", "--force")
		})
	}
	writeInputFile := func(dueField string) string {
		path := filepath.Join(b.TempDir(), "messages.jsonl")
		require.NoError(b, os.WriteFile(path, bytes.Repeat(fmt.Appendf(nil, "{%s,\"body\":%q}\n", dueField, body), lineCount), 0o600))
		return path
	}
	delays, ties := writeInputFile(`"after":"1h"`), writeInputFile(`"at":"`+time.Now().Add(time.Hour).Format(time.RFC3339)+`"`)

	runBenchmark("library", func(b *testing.B) {
		q, err := delayq.Open(b.Context(), url)
		require.NoError(b, err)
		batch := slices.Repeat([]delayq.Message{{After: time.Hour, Body: []byte(body)}}, maxBatchMessages)
		var calls errgroup.Group
		calls.SetLimit(maxBatchesInFlight)
		for remaining := lineCount; remaining > 0; remaining -= len(batch) {
			calls.Go(func() error { return q.Schedule(b.Context(), batch[:min(remaining, len(batch))]...) })
		}
		require.NoError(b, calls.Wait())
		require.NoError(b, q.Close())
	})
	runBenchmark("file", func(b *testing.B) { runCommand(b, nil, "schedule", delays) })
	// The slowest case: the input is copied, and ties allow one batch at a time.
	runBenchmark("pipe_of_ties", func(b *testing.B) {
		f, err := os.Open(ties)
		require.NoError(b, err)
		defer f.Close()
		runCommand(b, io.MultiReader(f), "schedule")
	})
}

// BenchmarkMigrate moves 200,000 messages, half of them keyed, out of a SQLite file. Run it with -benchtime 1x.
func BenchmarkMigrate(b *testing.B) {
	const messageCount = 200_000
	msgs := make([]delayq.Message, messageCount)
	for i := range msgs {
		if msgs[i] = (delayq.Message{After: time.Hour, Body: make([]byte, 128)}); i%2 == 0 {
			msgs[i].Key = fmt.Sprint("order-", i)
		}
	}
	for _, targetKind := range []string{"sqlite", "rabbit"} {
		b.Run(targetKind, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				path := filepath.Join(b.TempDir(), "source.db")
				sourceURL, targetURL := formatSQLiteURL(path, "q"), formatSQLiteURL(path+"2", "q")
				if targetKind == "rabbit" {
					targetURL = testnode.Start(b).URL()
				}
				q, err := delayq.Open(b.Context(), sourceURL)
				require.NoError(b, err)
				require.NoError(b, errors.Join(q.Schedule(b.Context(), msgs...), q.Close()))
				var output syncBuffer
				a := &app{stdout: &output, stderr: &output, getenv: os.Getenv, clock: clock.New(), dial: transport.Dial}
				b.StartTimer()
				require.Equal(b, exitOK, a.execute(b.Context(), []string{"migrate", "--from", sourceURL, "--to", targetURL}), output.String())
				require.Contains(b, output.String(), "moved 200,000 messages")
			}
			b.ReportMetric(float64(b.N*messageCount)/b.Elapsed().Seconds(), "messages/s")
		})
	}
}
