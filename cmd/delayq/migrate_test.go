package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/simbroker"
	sqliteadmin "github.com/delayq/delayq/internal/sqlite/admin"
)

// openQueue opens the runner's queue. The caller closes the result.
func (cli cliRunner) openQueue() delayq.Delayer {
	cli.t.Helper()
	q, err := delayq.Open(cli.ctx, cli.url, topology.WithDialer(cli.dial))
	require.NoError(cli.t, err)
	return q
}

func (cli cliRunner) isOnSQLite() bool { return strings.HasPrefix(cli.url, sqliteScheme) }

// queueContents is what a migration must preserve, in order.
type queueContents struct {
	live []delayq.Job
	dead []delayq.MessageInfo
}

// fixtureLiveCount needs two batches.
const fixtureLiveCount = 140

// fillQueue creates dead letters, a retried message, and messages whose due times are past, equal and out of order.
func (cli cliRunner) fillQueue(delay time.Duration) queueContents {
	t, ctx, q := cli.t, cli.ctx, cli.openQueue()
	for _, key := range []string{"k0", "", "k0", "retried"} { // the dead letters share a key with a live message
		require.NoError(t, q.Schedule(ctx, delayq.Message{Key: key, Body: []byte("\xff" + key), Header: map[string]string{"tenant": "acme"}}))
		d, err := q.TryReceive(ctx)
		require.NoError(t, err)
		time.Sleep(time.Millisecond)
		outcome := delayq.Outcome{Verb: delayq.VerbDeadLetter, Reason: "declined " + key}
		if key == "retried" {
			outcome = delayq.Outcome{Verb: delayq.VerbRetry}
		}
		require.NoError(t, d.Settle(ctx, outcome))
	}
	time.Sleep(time.Millisecond)
	msgs := make([]delayq.Message, fixtureLiveCount-1)
	for i := range msgs {
		if msgs[i] = (delayq.Message{After: delay + time.Duration(2-i%3)*time.Second, Body: []byte(strconv.Itoa(i))}); i%2 == 0 {
			msgs[i].Key = "k" + strconv.Itoa(i)
		}
	}
	require.NoError(t, errors.Join(q.Schedule(ctx, msgs...), q.Close()))
	contents := cli.readContents(0)
	require.Equal(t, []int{fixtureLiveCount, 3, 2}, []int{len(contents.live), len(contents.dead), contents.live[0].Attempt})
	return contents
}

// readContents lists a SQLite queue. On a broker it consumes the live messages, until none is due for idleTimeout.
func (cli cliRunner) readContents(idleTimeout time.Duration) (contents queueContents) {
	q := cli.openQueue()
	defer q.Close()
	for m, err := range q.ListMessages(cli.ctx, delayq.Filter{State: delayq.StateDead}) {
		require.NoError(cli.t, err)
		m.Cursor = ""
		contents.dead = append(contents.dead, m)
	}
	if cli.isOnSQLite() {
		for m, err := range q.ListMessages(cli.ctx, delayq.Filter{IncludeUnkeyed: true}) {
			require.NoError(cli.t, err)
			contents.live = append(contents.live, m.Job)
		}
		return contents
	}
	for {
		ctx, cancel := context.WithTimeout(cli.ctx, idleTimeout)
		d, err := q.Receive(ctx)
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			return contents
		}
		require.NoError(cli.t, err)
		require.False(cli.t, time.Now().Before(d.Due), "delivered early")
		contents.live = append(contents.live, d.Job)
		require.NoError(cli.t, d.Ack(cli.ctx))
	}
}

// migrateWithSteps is migrate with a StepRunner that can inject a fault.
func migrateWithSteps(source, target cliRunner, runStep sqliteadmin.StepRunner) error {
	from, err := sqliteadmin.New(source.url, source.clock)
	require.NoError(source.t, err)
	defer from.Close()
	m := &sqliteadmin.Migration{Source: from, RunStep: runStep, OnProgress: func() {}, OnKeyInUse: func(delayq.MessageInfo) {}}
	if err := m.CheckSource(source.ctx); err != nil {
		return err
	}
	if target.isOnSQLite() {
		to, err := sqliteadmin.New(target.url, source.clock)
		require.NoError(source.t, err)
		defer to.Close()
		return m.MoveToFile(source.ctx, to)
	}
	q := target.openQueue()
	defer q.Close()
	importer, _ := driver.GetImporter(q)
	return m.MoveToBroker(source.ctx, importer)
}

var errCrash = errors.New("injected crash")

// runAfterStep returns a StepRunner that calls f after the step with that number, which counts from 1.
func runAfterStep(stepNumber int, f func() error) sqliteadmin.StepRunner {
	return func(ctx context.Context, step func(context.Context) error) error {
		err := step(ctx)
		if stepNumber--; err == nil && stepNumber == 0 {
			return f()
		}
		return err
	}
}

func crashAfterStep(stepNumber int) sqliteadmin.StepRunner {
	return runAfterStep(stepNumber, func() error { return errCrash })
}

// The steps that store the first batch.
const firstBrokerImportStep, firstFileImportStep = 4, 7

var migrationTargets = []string{"other file", "same file", "amqp", "amqp+plugin"}

// runMigrationTest runs f in a synctest bubble, with one of migrationTargets.
func runMigrationTest(t *testing.T, targetKind string, f func(t *testing.T, source, target cliRunner)) {
	runSimulated(t, targetKind, func(t *testing.T, target cliRunner, _ *simbroker.Broker) {
		path := filepath.Join(t.TempDir(), "source.db")
		switch targetKind {
		case "other file":
			target.url = formatSQLiteURL(path+"2", "q")
		case "same file":
			target.url = formatSQLiteURL(path, "other")
		}
		f(t, target.withURL(formatSQLiteURL(path, "q")), target)
	})
}

// removeRepeats returns the first item with each ID, and the others.
func removeRepeats[T any](items []T, getID func(T) delayq.ID) (unique, repeats []T) {
	seen := map[delayq.ID]bool{}
	for _, item := range items {
		if id := getID(item); seen[id] {
			repeats = append(repeats, item)
		} else {
			seen[id], unique = true, append(unique, item)
		}
	}
	return unique, repeats
}

// removeBrokerDuplicates requires that no live message with a key is duplicated.
func removeBrokerDuplicates(t *testing.T, contents queueContents) queueContents {
	live, repeats := removeRepeats(contents.live, func(j delayq.Job) delayq.ID { return j.ID })
	assert.False(t, slices.ContainsFunc(repeats, func(j delayq.Job) bool { return j.Key != "" }), "a keyed message is duplicated")
	dead, _ := removeRepeats(contents.dead, func(m delayq.MessageInfo) delayq.ID { return m.ID })
	return queueContents{live, dead}
}

func TestMigrateResumesAfterEveryStep(t *testing.T) {
	for _, kind := range migrationTargets {
		t.Run(kind, func(t *testing.T) {
			stepNumber := 0
			for hasCrashed := true; hasCrashed && !t.Failed(); {
				stepNumber++
				runMigrationTest(t, kind, func(t *testing.T, source, target cliRunner) {
					expected := source.fillQueue(time.Second)
					err := migrateWithSteps(source, target, crashAfterStep(stepNumber))
					if hasCrashed = errors.Is(err, errCrash); !hasCrashed {
						require.NoError(t, err)
					}
					// A message that the target has delivered meanwhile must not return.
					if target.isOnSQLite() && target.requireSuccess("receive", "--wait", "0") != "" {
						expected.live = expected.live[1:]
					}
					source.requireSuccess("migrate", "--to", target.url)
					actual := target.readContents(5 * time.Second)
					if hasCrashed && !target.isOnSQLite() {
						actual = removeBrokerDuplicates(t, actual)
					}
					require.Equal(t, expected, actual, "after step %d", stepNumber)
					source.requireSuccess("destroy") // which requires it to be empty
					if target.isOnSQLite() {
						stats := decodeLines[statsSample](t, target.requireSuccess("stats", "--json"))[0]
						assert.Equal(t, []int{len(expected.live), len(expected.dead)}, []int{*stats.Waiting + *stats.Ready, *stats.Dead})
					}
				})
			}
			assert.Greater(t, stepNumber, 12)
		})
	}
}

func TestMigrateKeepsBothMessagesOfAKey(t *testing.T) {
	for _, kind := range migrationTargets {
		t.Run(kind, func(t *testing.T) {
			runMigrationTest(t, kind, func(t *testing.T, source, target cliRunner) {
				source.withStdin(`{"key":"a","after":"1h","body":"old"}` + "\n" + `{"key":"b","after":"1h"}`).requireSuccess("schedule")
				source.createDeadLetters("dead")
				target.requireSuccess("schedule", "--key", "a", "--after", "1h", "--body", "new") // only the ID tells them apart
				assert.Regexp(t, `(?s)"moved":2,"remaining":1,"conflicts":1.*\n  "a"\n`, source.requireFailure(exitRefused, "migrate", "--to", target.url, "--json"))
				assert.Equal(t, []any{"old", "new"}, []any{source.getRecord("a").Body, target.getRecord("a").Body})

				target.requireSuccess("cancel", "a")
				assert.Contains(t, target.requireSuccess("migrate", "--from", source.url), "moved 1 message from")
				assert.Equal(t, "old", target.getRecord("a").Body)

				target.requireSuccess("reschedule", "b", "--after", "2h")
				target.requireSuccess("dead", "redrive", "--all")
				assert.Equal(t, "dead\n", target.requireSuccess("receive", "--wait", "1s"))
			})
		})
	}
}

func TestMigrateRefusesSourceWithReceiver(t *testing.T) {
	runMigrationTest(t, "other file", func(t *testing.T, source, target cliRunner) {
		source.fillQueue(time.Hour)
		receiver := source.startCommand("receive")
		synctest.Wait()
		assert.Contains(t, source.requireFailure(exitRefused, "migrate", "--to", target.url), "stop its receivers")
		target.requireFailure(exitNotFound, "stats")
		receiver.interrupt()
		receiver.requireExit(exitOK)

		err := migrateWithSteps(source, target, runAfterStep(firstFileImportStep, func() error {
			receiver = source.startCommand("receive")
			synctest.Wait()
			return nil
		}))
		require.ErrorIs(t, err, sqliteadmin.ErrInUse)
		receiver.interrupt()
		receiver.requireExit(exitOK)
		assert.Contains(t, source.requireSuccess("migrate", "--to", target.url), "moved 14 messages")
	})
}

func TestConcurrentMigrationsDuplicateNothing(t *testing.T) {
	runMigrationTest(t, "other file", func(t *testing.T, source, target cliRunner) {
		expected := source.fillQueue(time.Hour)
		err := migrateWithSteps(source, target, runAfterStep(firstFileImportStep-1, func() error {
			source.requireSuccess("migrate", "--to", target.url)
			return nil
		}))
		require.ErrorContains(t, err, "another migration")
		assert.Equal(t, expected, target.readContents(0))
	})
}

func TestInterruptDuplicatesNothingOnBroker(t *testing.T) {
	runMigrationTest(t, "amqp", func(t *testing.T, source, target cliRunner) {
		expected, interrupted := source.fillQueue(time.Second), source
		var interrupt context.CancelFunc
		interrupted.ctx, interrupt = context.WithCancel(source.ctx)
		require.ErrorIs(t, migrateWithSteps(interrupted, target, runAfterStep(firstBrokerImportStep, func() error {
			interrupt()
			return nil
		})), context.Canceled)
		assert.Contains(t, source.requireSuccess("migrate", "--to", target.url), "moved 15 messages")
		assert.Equal(t, expected, target.readContents(5*time.Second))
	})
}

// Both imports can find the key free, so only the commit's condition can decide.
func TestConcurrentImportsOfAKeyReportOneConflict(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		handles := []delayq.Delayer{cli.openQueue(), cli.withParameters("share=false").openQueue()}
		defer handles[0].Close()
		defer handles[1].Close()
		for round := range 20 {
			key, isStored := strconv.Itoa(round), make([]bool, len(handles))
			var imports errgroup.Group
			for i, q := range handles {
				imports.Go(func() error {
					importer, _ := driver.GetImporter(q)
					keyInUse, err := importer.ImportMessages(t.Context(), []delayq.MessageInfo{{ID: delayq.ID{byte(i)}, Key: key, Due: time.Now().Add(time.Hour), Attempt: 1}})
					isStored[i] = err == nil && !keyInUse[0]
					return err
				})
			}
			require.NoError(t, imports.Wait())
			live, err := handles[0].GetMessage(t.Context(), key)
			require.NoError(t, err)
			require.Equal(t, []bool{live.ID[0] == 0, live.ID[0] == 1}, isStored)
		}
	})
}

func TestMigrateChecksTarget(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, path string) {
		cli.requireSuccess("schedule", "--body", "x")
		require.NoError(t, os.Symlink(path, path+".link"))
		for _, url := range []string{cli.url, formatSQLiteURL(path+".link", "q") + "&ack_timeout=1m"} {
			assert.Contains(t, cli.requireFailure(exitUsage, "migrate", "--to", url), "are both")
		}
		cli.requireFailure(exitNotFound, "migrate", "--to", formatSQLiteURL(path, "other")+"&declare=false")
		assert.Contains(t, cli.requireFailure(exitFailed, "migrate", "--to", "amqp://user:s3cret@sim/"), "connection refused")
		assert.Equal(t, "x\n", cli.requireSuccess("receive", "--wait", "0"))
	})
}

// testMigration crashes after the broker has stored the first batch, and then resumes.
func (v vhostFixture) testMigration(t *testing.T) {
	target := v.newRunner(t, guest, "q")
	source := target.withURL(formatSQLiteURL(filepath.Join(t.TempDir(), "source.db"), "q"))
	expected := source.fillQueue(3 * time.Second)
	require.ErrorIs(t, migrateWithSteps(source, target, crashAfterStep(firstBrokerImportStep)), errCrash)
	source.requireSuccess("migrate", "--to", target.url)
	actual := target.readContents(10 * time.Second)
	assert.Greater(t, len(actual.live), fixtureLiveCount, "the first batch was not repeated")
	// Order is not compared, because under load the due times pass before the messages arrive.
	actual = removeBrokerDuplicates(t, actual)
	assert.ElementsMatch(t, expected.live, actual.live)
	assert.Equal(t, expected.dead, actual.dead)
	source.requireSuccess("destroy")
	assert.Equal(t, "redriven 1 message\n", target.requireSuccess("dead", "redrive", expected.dead[0].ID.String()))
}
