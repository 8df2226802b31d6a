package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/bench/internal/measure"
	"github.com/delayq/delayq/bench/internal/report"
	"github.com/delayq/delayq/bench/internal/subject"
	"github.com/delayq/delayq/internal/testnode"
)

// TestMain lets the test binary serve as its own child.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func requireTasks(t *testing.T, args ...string) []task {
	t.Helper()
	o, err := parseFlags(args, io.Discard)
	require.NoError(t, err)
	tasks, err := o.planTasks()
	require.NoError(t, err)
	return tasks
}

func TestEveryGoalIsMeasuredAtItsSize(t *testing.T) {
	tasks := requireTasks(t, "-full", "-goals")
	for _, g := range goals {
		for _, f := range []report.MetricRef{g.Measured, g.Baseline} {
			assert.True(t, f == report.MetricRef{} || slices.ContainsFunc(tasks, func(t task) bool {
				return t.row.Scenario == f.Scenario && t.row.Subject == f.Subject && !t.row.Resized
			}), "%v", f)
		}
	}
	for _, task := range requireTasks(t, "-full") {
		assert.Contains(t, subject.Kinds, task.row.Subject)
	}
}

func TestFlagsSelectAndResize(t *testing.T) {
	var subjects []string
	for _, task := range requireTasks(t, "-full", "-run", "mixed-4000", "-only", "plugin,rabbit", "-repeat", "2", "-rate", "7", "-duration", "1m") {
		subjects = append(subjects, task.row.Subject)
		assert.Equal(t, "7/s for 1m, delays 1s to 16s, 128 B bodies", task.row.Workload.String())
		assert.True(t, task.row.Resized)
	}
	assert.Equal(t, []string{"rabbit", "plugin", "rabbit", "plugin"}, subjects)
}

func TestCountScalesFinishedOperations(t *testing.T) {
	workload := requireTasks(t, "-run", "keys-history-5m", "-count", "20")[0].row.Workload
	assert.Contains(t, workload.String(), "20 live keys, 10,000 finished operations")
}

func TestKeysScenarioEvaluatesItsGoals(t *testing.T) {
	testnode.Require(t)
	var out strings.Builder
	require.NoError(t, runBenchmarks(t.Context(), []string{"-run", "keys-history-5m", "-count", "20", "-out", t.TempDir()}, &out, io.Discard), out.String())
	for _, metric := range []measure.Metric{measure.StartupTime, measure.StartupMemory, measure.GetP99, measure.FirstPage, measure.StreamDisk} {
		assert.Regexp(t, string(metric)+` +[\d.,]*[1-9]`, out.String())
	}
	assert.Regexp(t, `key stream MiB: rabbit / limit .* met`, out.String())
}

func TestSQLiteScenariosMeasureAndRemoveTheirFiles(t *testing.T) {
	outputDirectory, temporaryDirectory := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temporaryDirectory)
	var out strings.Builder
	args := []string{"-run", "sqlite/(worker|cross-process)$", "-count", "10", "-repeat", "1", "-out", outputDirectory}
	require.NoError(t, runBenchmarks(t.Context(), args, &out, io.Discard), out.String())
	for _, goal := range []string{"acked msg/s: sqlite-worker / goqite", "acked msg/s: sqlite-worker / river", "max ms: sqlite / limit"} {
		assert.Regexp(t, goal+` +[\d.,]*[1-9]`, out.String())
	}
	entries, err := os.ReadDir(temporaryDirectory)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestHTTPScenariosEvaluateTheirGoals(t *testing.T) {
	var out strings.Builder
	args := []string{"-run", "http/(mixed|dashboard)", "-only", "sqlite-http,sqlite-worker", "-count", "100", "-rate", "50", "-duration", "200ms", "-out", t.TempDir()}
	require.NoError(t, runBenchmarks(t.Context(), args, &out, io.Discard), out.String())
	for _, goal := range []string{"p99 ms: sqlite-http / limit", "slowest request ms: sqlite-worker / limit", "with dashboard: sqlite-worker / acked msg/s"} {
		assert.Regexp(t, goal+` +\d`, out.String())
	}
	assert.Regexp(t, `lost: sqlite-http +0 `, out.String())
}

func TestInvalidArgumentErrorNamesCause(t *testing.T) {
	for args, expected := range map[string]string{
		"-only rabit":                        `no subject is named "rabit"`,
		"-run (":                             "missing closing )",
		"-run nothing":                       "no scenario matches",
		"-rate -1":                           "cannot be negative",
		"amqp://u:secret@host":               "only flags",
		"-url redis://u:secret@127.0.0.1":    "must start with amqp://",
		"-url amqp://u:secret%@127.0.0.1:1/": "malformed URL",
	} {
		err := runBenchmarks(t.Context(), append([]string{"-out", t.TempDir()}, strings.Fields(args)...), io.Discard, io.Discard)
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestRunMeasuresInChildProcesses(t *testing.T) {
	var out strings.Builder
	dir := t.TempDir()
	require.NoError(t, runBenchmarks(t.Context(), []string{"-run", "hops", "-count", "100", "-out", dir, "-cpuprofile", dir}, &out, io.Discard))
	assert.Regexp(t, `hops: rabbit / binary-ladder +[\d.]+ / [\d.]+ = [\d.]+x`, out.String())
	assert.FileExists(t, filepath.Join(dir, "results.json"))
	assert.FileExists(t, filepath.Join(dir, "broker-hops.rabbit.1.prof"))
}

func TestGoalsFlagFailsUnlessGoalsAreMet(t *testing.T) {
	runHops := func(flags ...string) error {
		return runBenchmarks(t.Context(), append(flags, "-run", "hops", "-count", "100", "-out", t.TempDir()), io.Discard, io.Discard)
	}
	originalGoals := goals
	t.Cleanup(func() { goals = originalGoals })

	goals = []report.Goal{newMaxRatioGoal(1, "broker/hops", measure.MeanHops, "rabbit", "binary-ladder")}
	require.NoError(t, runHops("-goals"))
	require.ErrorContains(t, runHops("-goals", "-only", "rabbit"), "no goal was evaluated")

	goals[0].Bound = 0.01
	require.ErrorContains(t, runHops("-goals"), "MISSED")
	require.NoError(t, runHops(), "without -goals a missed goal is only reported")
}

func TestURLFlagLeavesBrokerUnchanged(t *testing.T) {
	var opts []testnode.Option
	if testnode.Available(testnode.WithPlugin()) == nil {
		opts = append(opts, testnode.WithPlugin())
	}
	node := testnode.Start(t, opts...)
	url := node.URL() + "?queue=orders"
	orders, err := delayq.Open(t.Context(), url)
	require.NoError(t, err)
	defer orders.Close()
	require.NoError(t, orders.Schedule(t.Context(), delayq.Message{Body: []byte("mine")}))
	listObjects := func() (names []string) {
		for _, command := range []string{"list_queues", "list_exchanges"} {
			out, err := node.Ctl("-s", command, "name")
			require.NoError(t, err)
			names = append(names, strings.Fields(out)...)
		}
		return names
	}
	before := listObjects()

	var out strings.Builder
	err = runBenchmarks(t.Context(), []string{"-url", url, "-out", t.TempDir(), "-run", "broker/fixed", "-rate", "50", "-duration", "100ms",
		"-only", "rabbit,plugin,binary-ladder,direct-plugin,message-ttl"}, &out, io.Discard)
	require.NoError(t, err, out.String())
	assert.Regexp(t, `lost( +0){3,5}\n`, out.String())
	assert.ElementsMatch(t, before, listObjects())
	d, err := orders.TryReceive(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "mine", string(d.Body))
}
