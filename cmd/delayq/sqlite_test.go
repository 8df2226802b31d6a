package main

import (
	"bytes"
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/diagnosis"
)

func formatSQLiteURL(path, queue string) string {
	return "sqlite://" + (&url.URL{Path: path}).EscapedPath() + "?queue=" + queue
}

// runOnSQLite runs f in a synctest bubble, with queue "q" of a file that does not exist yet.
func runOnSQLite(t *testing.T, f func(t *testing.T, cli cliRunner, path string)) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "my app?.db")
		f(t, newCLIRunner(t, formatSQLiteURL(path, "q")).withFailingDialer(), path)
	})
}

func (cli cliRunner) withURL(url string) cliRunner {
	cli.url = url
	return cli
}

// openDatabase connects as the application would. The caller closes the result.
func openDatabase(t *testing.T, path string) *sql.DB {
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: path}).EscapedPath())
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	return db
}

// querySQL runs statements, and returns the only value of the last one.
func querySQL(t *testing.T, path, statements string) (value string) {
	t.Helper()
	db := openDatabase(t, path)
	defer db.Close()
	require.NoError(t, db.QueryRow(statements).Scan(&value))
	return value
}

func listFileNames(t *testing.T, directory string) (names []string) {
	entries, err := os.ReadDir(directory)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestScenariosOnSQLite(t *testing.T) {
	for name, scenario := range map[string]func(*testing.T, cliRunner){"end to end": runEndToEndScenario, "inspection": runInspectionScenario} {
		t.Run(name, func(t *testing.T) { runOnSQLite(t, func(t *testing.T, cli cliRunner, _ string) { scenario(t, cli) }) })
	}
}

func TestReadmeShellCommands(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	block := regexp.MustCompile("(?s)## From the shell\n.*?```sh\n(.*?)```").FindSubmatch(readme)
	require.NotNil(t, block)
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		cli, output := newCLIRunner(t, "").withFailingDialer(), ""
		for line := range strings.Lines(string(block[1])) {
			line, _, _ = strings.Cut(line, " #")
			words := regexp.MustCompile(`(?:'[^']*'|[^\s'])+`).FindAllString(line, -1)
			for i := range words {
				words[i] = strings.ReplaceAll(words[i], "'", "")
			}
			if strings.HasPrefix(line, "export DELAYQ_URL=") {
				cli.url = strings.TrimPrefix(words[1], "DELAYQ_URL=")
			} else if strings.HasPrefix(line, "delayq ") {
				output += cli.requireSuccess(words[1:]...)
			}
		}
		assert.Regexp(t, `(?s)waiting    order-42 .*\n42 was not paid\n.*reason +card declined\n.*redriven 1 message\n42 was not paid\n$`, output)
		assert.NotContains(t, output, "41 was not paid")
	})
}

func TestReadOnlyCommandsCreateNothingOnSQLite(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, path string) {
		runCommands := func() {
			for _, line := range []string{
				"stats", "get k", "list", "cancel k", "reschedule k --now", "dead list", "dead redrive --all", "dead purge --all",
				"migrate --to " + formatSQLiteURL(path+"2", "q"),
			} {
				assert.Contains(t, cli.requireFailure(exitNotFound, strings.Fields(line)...), "delayq provision", line)
			}
			assert.Contains(t, cli.requireSuccess("destroy"), "nothing to destroy")
			assert.Equal(t, diagnosis.Skipped, cli.runDoctor(exitOK)["overdue"].Status)
			assert.Contains(t, cli.withParameters("declare=false").requireFailure(exitFailed, "doctor"), "delayq provision")
			cli.withParameters("declare=false").requireFailure(exitNotFound, "schedule", "--body", "x")
		}
		runCommands()
		assert.Empty(t, listFileNames(t, filepath.Dir(path)))

		querySQL(t, path, `CREATE TABLE orders (id); SELECT 1`)
		before, err := os.ReadFile(path)
		require.NoError(t, err)
		runCommands()
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(before, after), "the application's file has changed")
		assert.Equal(t, []string{filepath.Base(path)}, listFileNames(t, filepath.Dir(path)))

		cli.withURL(formatSQLiteURL(path, "other")).withParameters("declare=false").requireSuccess("provision")
		runCommands()
		assert.Equal(t, "other", querySQL(t, path, `SELECT group_concat(name) FROM delayq_queues`))
	})
}

func TestUsageErrorsOnSQLite(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, path string) {
		for line, expected := range map[string]string{
			"bridge --from a --to b":                  "needs a broker",
			"stats --management-url http://sim":       "--management-url applies only to RabbitMQ",
			"doctor --bridge-from a":                  "--bridge-from applies only",
			"provision --definitions":                 "--definitions applies only",
			"destroy --old-topology":                  "--old-topology applies only",
			"provision --url sqlite://app.db":         "sqlite:relative/path.db",
			"provision --url sqlite::memory:":         "memory backend",
			"provision --url " + cli.url + "&fixed=1": `unknown URL parameter "fixed"`,
			"provision --url " + cli.url + "%00":      "queue",
			"run --url " + cli.url + "&declare=false": "declare=false forbids",
			"migrate":                                "are required",
			"migrate --to=":                          "is empty",
			"migrate --to memory://":                 "is lost",
			"migrate --to app.db":                    "--to: ",
			"migrate --to amqp://sim/?qeue=a":        `unknown URL parameter "qeue"`,
			"migrate --from amqp://user:s3cret@sim/": "must be a sqlite: URL",
			"migrate --from a --to b --url c":        "no effect",
		} {
			assert.Contains(t, cli.requireFailure(exitUsage, strings.Fields(line)...), expected, line)
		}
		assert.Empty(t, listFileNames(t, filepath.Dir(path)))
		assert.Contains(t, cli.withURL("").requireFailure(exitUsage, "stats"), "'sqlite:delayq.db'")
	})
}

func TestStatsAndListAreExactOnSQLite(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, _ string) {
		cli.managementURL = "http://sim" // the variable is ignored
		cli.withStdin("{}\n{}\n{}\n" + `{"after":"1h"}`).requireSuccess("schedule")
		q := cli.openQueue()
		defer q.Close()
		_, err := q.TryReceive(t.Context())
		require.NoError(t, err)
		assert.Regexp(t, `waiting 1 +ready 2 +dead 0 +in-flight 1 +consumers 0 +overdue 0s\n`, cli.requireSuccess("stats"))
		assert.Len(t, cli.listKeys("list", "--include-unkeyed"), 4)
	})
}

func TestRunRemovesItsQueueOnSQLite(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, path string) {
		cli.requireSuccess("schedule", "--body", "own")
		assert.Equal(t, "a\nb\n", cli.withStdin(`{"after":"2s","body":"b"}`+"\n"+`{"after":"1s","body":"a"}`).requireSuccess("run"))
		interrupted := cli.withStdin(`{"after":"1h"}`).startCommand("run")
		synctest.Wait()
		interrupted.interrupt()
		interrupted.requireExit(exitInterrupted)
		assert.Equal(t, "q 1", querySQL(t, path, `SELECT group_concat(name) || ' ' || (SELECT count(*) FROM delayq_messages) FROM delayq_queues`))
		assert.Equal(t, "own\n", cli.requireSuccess("receive", "--wait", "0"))
	})
}

func TestDestroyOnSQLite(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, path string) {
		querySQL(t, path, `CREATE TABLE orders (id); INSERT INTO orders VALUES (42); SELECT 1`)
		other := cli.withURL(formatSQLiteURL(path, "other"))
		other.requireSuccess("schedule", "--body", "kept")
		cli.requireSuccess("provision")
		assert.Contains(t, cli.requireSuccess("destroy"), "discarded 0 messages")

		receiver := cli.startCommand("receive")
		synctest.Wait()
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "messages: 0, receivers: 1")
		receiver.interrupt()
		receiver.requireExit(exitOK)

		cli.createDeadLetters("dead")
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "messages: 1, receivers: 0")
		cli.withStdin(strings.Repeat("{}\n", 2100)).requireSuccess("schedule") // more than one batch
		q := cli.openQueue()
		defer q.Close()
		_, err := q.TryReceive(t.Context())
		require.NoError(t, err)
		assert.Contains(t, cli.requireSuccess("destroy", "--force", "--json"), `"destroyed":true,"discarded":2101`)

		cli.requireFailure(exitNotFound, "stats")
		assert.Equal(t, "42 1 0", querySQL(t, path,
			`SELECT id || ' ' || (SELECT count(*) FROM delayq_messages) || ' ' || (SELECT count(*) FROM delayq_sessions) FROM orders`))
		assert.Equal(t, "kept\n", other.requireSuccess("receive", "--wait", "0"))
	})
}

func TestDoctorOnSQLite(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, path string) {
		runBacklogScenario(t, cli)
		results := cli.runDoctor(exitOK)
		for _, check := range []string{"file", "schema", "log", "integrity", "write"} {
			assert.Equal(t, diagnosis.Passed, results[check].Status, check)
		}

		db := openDatabase(t, path)
		_, err := db.Exec(`BEGIN IMMEDIATE`)
		require.NoError(t, err)
		assert.Contains(t, cli.withParameters("lock_timeout=10ms").runDoctor(exitFailed)["write"].Fix, "lock_timeout")
		_, err = db.Exec(`ROLLBACK`)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(path+"-wal", 200<<20)) // sparse
		assert.Equal(t, diagnosis.Warned, cli.runDoctor(exitOK)["log"].Status)
		require.NoError(t, db.Close())

		querySQL(t, path, `CREATE TABLE orders (id); INSERT INTO orders VALUES (NULL); PRAGMA writable_schema = ON;
			UPDATE sqlite_schema SET sql = 'CREATE TABLE orders (id NOT NULL)' WHERE name = 'orders'; SELECT 1`)
		assert.Contains(t, cli.runDoctor(exitFailed)["integrity"].Detail, "corrupt")

		querySQL(t, path, `UPDATE delayq_schema SET version = 99 RETURNING version`)
		assert.Contains(t, cli.runDoctor(exitFailed)["schema"].Detail, "version 99")

		require.NoError(t, os.WriteFile(path, bytes.Repeat([]byte("text"), 1000), 0o600))
		assert.Contains(t, cli.runDoctor(exitFailed)["file"].Detail, "not a SQLite database")
		assert.Contains(t, cli.requireFailure(exitFailed, "stats"), "not a SQLite database")
		assert.Contains(t, cli.withURL(formatSQLiteURL(path+".d/a.db", "q")).runDoctor(exitFailed)["file"].Fix, "create the directory")
	})
}

func TestDoctorKeepsAnOldSchemaOnSQLite(t *testing.T) {
	runOnSQLite(t, func(t *testing.T, cli cliRunner, path string) {
		runBacklogScenario(t, cli)
		querySQL(t, path, `DROP INDEX delayq_schedules; ALTER TABLE delayq_messages DROP COLUMN type; ALTER TABLE delayq_messages DROP COLUMN cron;
			ALTER TABLE delayq_messages DROP COLUMN instant; UPDATE delayq_schema SET version = 1 RETURNING version`)
		assert.Contains(t, cli.runDoctor(exitOK)["schema"].Detail, "version 1")
		assert.Equal(t, "1", querySQL(t, path, `SELECT version FROM delayq_schema`))
	})
}
