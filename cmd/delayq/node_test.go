package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/testnode"
)

type nodeTest struct {
	name, scheme string
	run          func(vhostFixture, *testing.T)
}

// TestOnRealNode runs all real-node tests on one node, each in its own vhost. The phases run
// in sequence, and the tests of a phase run concurrently. They mostly wait for timers, so they
// use goroutines: t.Parallel would limit them to GOMAXPROCS.
func TestOnRealNode(t *testing.T) {
	options := []testnode.Option{
		testnode.WithManagement(),
		// Both statistics intervals default to 5 s.
		testnode.WithConfig("collect_statistics_interval = 1000"),
		testnode.WithAdvancedConfig("[{rabbit, [{quorum_tick_interval, 1000}]}]."),
	}
	if testnode.Available(testnode.WithPlugin()) == nil {
		options = append(options, testnode.WithPlugin())
	}
	node := testnode.Start(t, options...)
	const rabbit, plugin = "amqp", "amqp+plugin"
	for _, phase := range [][]nodeTest{
		// The restart is fastest while the node has few queues.
		{{"destroy after a restart", rabbit, vhostFixture.testDestroyAfterRestart}},
		// This test measures the heap of the whole process.
		{{"dead list memory", rabbit, vhostFixture.testDeadListMemory}},
		{ // These tests depend on the broker's latency.
			{"run and doctor clean up", rabbit, vhostFixture.testRunAndDoctorCleanUp},
			{"run and doctor clean up", plugin, vhostFixture.testRunAndDoctorCleanUp},
			{"end to end", rabbit, vhostFixture.testEndToEnd},
			{"end to end", plugin, vhostFixture.testEndToEnd},
			{"policies", rabbit, vhostFixture.testPolicies},
			{"missing queue", rabbit, vhostFixture.testMissingQueue},
			{"doctor fixes", rabbit, vhostFixture.testDoctorFixes},
		},
		{
			{"inspection", rabbit, vhostFixture.testInspection},
			{"inspection", plugin, vhostFixture.testInspection},
			{"migration", rabbit, vhostFixture.testMigration},
			{"migration", plugin, vhostFixture.testMigration},
			{"backlog", rabbit, vhostFixture.testBacklog},
			{"backlog", plugin, vhostFixture.testBacklog},
			{"no configure permission", rabbit, vhostFixture.testWithoutConfigurePermission},
			{"no configure permission", plugin, vhostFixture.testWithoutConfigurePermission},
			{"destroy", rabbit, vhostFixture.testDestroy},
			{"dead-letter worker", rabbit, vhostFixture.testDeadLetterWorker},
			{"overflow stream", rabbit, vhostFixture.testDestroyCountsOverflow},
			{"old topology", rabbit, vhostFixture.testOldTopology},
			{"dead list under delivery-limit", rabbit, vhostFixture.testDeadListUnderDeliveryLimit},
		},
		{
			{"definitions import", rabbit, vhostFixture.testDefinitionsImport},
			{"definitions import", plugin, vhostFixture.testDefinitionsImport},
			{"bridge objects", rabbit, vhostFixture.testBridgeObjects},
			{"destroy counts delayed messages", plugin, vhostFixture.testDestroyCountsDelayed},
		},
		// These tests leave the node unusable.
		{{"missing plugin", plugin, vhostFixture.testMissingPlugin}},
		{{"alarm", rabbit, vhostFixture.testAlarm}},
	} {
		var group sync.WaitGroup
		for _, test := range phase {
			group.Go(func() {
				t.Run(test.name+" on "+test.scheme, func(t *testing.T) {
					if test.scheme == plugin && test.name != "missing plugin" {
						testnode.Require(t, testnode.WithPlugin())
					}
					test.run(newVhostFixture(t, node, test.scheme), t)
				})
			})
		}
		group.Wait()
	}
}

func (v vhostFixture) testDoctorFixes(t *testing.T) {
	assert.Contains(t, v.newRunner(t, "guest:s3cret", "q").runDoctor(exitFailed)["broker"].Fix, "user name and password")
	assert.Contains(t, newCLIRunner(t, v.node.URL()+"missing").runDoctor(exitFailed)["broker"].Fix, "add_vhost")

	v.callAPI(t, http.MethodPut, "queues/"+v.name+"/delayq1.dead-v2.conflict", `{"durable":true,"arguments":{"x-queue-type":"classic"}}`)
	assert.Contains(t, v.newRunner(t, guest, "conflict").runDoctor(exitFailed)["topology"].Fix, "other settings")
}

func (v vhostFixture) testInspection(t *testing.T) {
	runInspectionScenario(t, v.newRunner(t, guest, "q"))
}

func (v vhostFixture) testBacklog(t *testing.T) { runBacklogScenario(t, v.newRunner(t, guest, "q")) }

func (v vhostFixture) testMissingPlugin(t *testing.T) {
	if testnode.Available(testnode.WithPlugin()) == nil {
		v.runCtl(t, "eval", "rabbit:stop_apps([rabbitmq_delayed_message_exchange]).") // what rabbitmq-plugins disable calls
	}
	assert.Contains(t, v.newRunner(t, guest, "q").runDoctor(exitFailed)["plugin"].Fix, "enable the")
}

func (v vhostFixture) testAlarm(t *testing.T) {
	cli := v.newRunner(t, guest, "q")
	cli.requireSuccess("schedule", "--key", "k", "--body", "x")
	v.runCtl(t, "set_vm_memory_high_watermark", "absolute", "1")
	assert.Eventually(t, func() bool { return strings.Contains(v.node.Log(), "Publishers will be blocked") }, operationTimeout, pollInterval)
	results := cli.runDoctor(exitFailed)
	assert.Contains(t, results["permissions"].Detail, "alarm")
	assert.Equal(t, admin.Failed, results["alarm"].Status)
	assert.Equal(t, admin.Warned, results["consumers"].Status, results["consumers"].Detail)
}

func (v vhostFixture) testDestroyCountsDelayed(t *testing.T) {
	waiting, empty := v.newManagedRunner(t, "waiting"), v.newManagedRunner(t, "empty")
	waiting.requireSuccess("schedule", "--after", "1h", "--body", "x")
	empty.requireSuccess("provision")
	assert.Contains(t, empty.requireSuccess("destroy"), `destroyed "empty"`)
	assert.Contains(t, waiting.requireFailure(exitRefused, "destroy"), "the plugin holds 1")
}

func (v vhostFixture) testRunAndDoctorCleanUp(t *testing.T) {
	cli := v.newManagedRunner(t, "q")
	assert.Equal(t, sampleOutput, cli.requireSuccess("run", sampleFile))
	for check, result := range cli.runDoctor(exitOK) {
		expected := admin.Passed
		if check == "consumers" || check == "overdue" || check == "stall" || check == "native delay" { // the queue does not exist
			expected = admin.Skipped
		}
		assert.Equal(t, expected, result.Status, check)
	}
	assert.Empty(t, v.listObjects(t))
}

func (v vhostFixture) testEndToEnd(t *testing.T) {
	cli := v.newRunner(t, guest, "first")
	runEndToEndScenario(t, cli)
	cli.requireSuccess("schedule", "--after", "1h", "--body", "x")
	assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "messages may remain")
	cli.requireSuccess("destroy", "--force")
	assert.Empty(t, v.listObjects(t))
}

func (v vhostFixture) testWithoutConfigurePermission(t *testing.T) {
	permissions := decodeLines[topologyResult](t, v.newRunner(t, guest, "orders").requireSuccess("provision", "--json"))[0].Permissions
	if v.scheme == "amqp" {
		require.Equal(t, "^$", permissions.Configure)
	}
	user := "service-" + v.name
	v.callAPI(t, http.MethodPut, "users/"+user, `{"password":"s3cret","tags":""}`)
	v.callAPI(t, http.MethodPut, "permissions/"+v.name+"/"+user,
		fmt.Sprintf(`{"configure":%q,"write":%q,"read":%q}`, permissions.Configure, permissions.Write, permissions.Read))
	assert.Contains(t, v.newRunner(t, user+":s3cret", "other").runDoctor(exitFailed)["permissions"].Detail, "lacks configure, read, write")

	cli := v.newRunner(t, user+":s3cret", "orders")
	assert.Contains(t, cli.requireFailure(exitFailed, "stats"), "declare=false")
	assert.Contains(t, cli.runDoctor(exitFailed)["permissions"].Fix, "declare=false")

	cli = cli.withParameters("declare=false")
	assert.Equal(t, admin.Passed, cli.runDoctor(exitOK)["overdue"].Status)
	runEndToEndScenario(t, cli)
	cli.requireSuccess("schedule", "--after", "3000d", "--body", "x")
	cli.requireSuccess("stats")
	assert.Contains(t, cli.requireFailure(exitFailed, "destroy", "--force"), "ACCESS_REFUSED")
	v.newRunner(t, guest, "orders").requireSuccess("destroy", "--force")
}

func (v vhostFixture) testDefinitionsImport(t *testing.T) {
	cli := v.newRunner(t, guest, "imported").withParameters("fixed=3s&declare=false")
	definitions := cli.requireSuccess("provision", "--definitions")
	path := filepath.Join(t.TempDir(), "definitions.json")
	require.NoError(t, os.WriteFile(path, []byte(definitions), 0o600))
	v.runCtl(t, "import_definitions", path)
	// The import continues after rabbitmqctl returns, and creates the bindings last.
	bindingCount := strings.Count(definitions, `"source"`)
	require.Eventually(t, func() bool {
		return strings.Count(strings.Join(v.listColumn(t, "bindings", "source"), " "), ".imported") == bindingCount
	}, operationTimeout, pollInterval)

	cli.withStdin(`{"after":"3s","body":"fixed"}` + "\n" + `{"after":"2s","key":"k","body":"keyed"}`).requireSuccess("schedule")
	assert.Equal(t, "keyed\nfixed\n", cli.requireSuccess("receive", "-n", "2", "--wait", "20s"))
	cli.requireSuccess("provision") // fails if an imported object differs from a declared one
}
