package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/admin"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

func TestProvisionedQueueNeedsNoDeclare(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		service := cli.withParameters("fixed=30m&declare=false")
		assert.Contains(t, service.requireFailure(exitNotFound, "stats"), "delayq provision")
		assert.Contains(t, service.runDoctor(exitFailed)["topology"].Fix, "delayq provision")

		first := service.requireSuccess("provision")
		assert.Equal(t, first, service.requireSuccess("provision"))
		assert.Contains(t, service.runDoctor(exitOK)["round trip"].Detail, "a confirmed write")
		for _, delay := range []string{"30m", "3h"} {
			service.requireSuccess("schedule", "--after", delay, "--body", delay)
		}
		assert.Equal(t, "30m\n3h\n", service.requireSuccess("receive", "-n", "2"))
		assert.Contains(t, service.requireFailure(exitUsage, "run"), "declare=false")
	})
}

func TestProvisionAndDestroyCoverBothKeyStreams(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		service := cli.withParameters("declare=false")
		service.requireSuccess("provision")
		assert.Contains(t, sim.Queues(), "delayq1.keys-v2.q")
		assert.NotContains(t, sim.Queues(), "delayq1.keys.q")

		cli.withChannel(func(ch transport.Channel, q *admin.Queue) error { return q.Legacy.Core.Declare(ch) })
		assert.Contains(t, service.runDoctor(exitFailed)["topology"].Detail, "delayq1.keys.q")
		service.requireSuccess("provision")
		service.requireSuccess("schedule", "--key", "k", "--after", "1h", "--body", "x")
		service.requireSuccess("cancel", "k")

		cli.requireSuccess("destroy", "--force")
		time.Sleep(2 * time.Minute) // the plugin backend's per-connection queue expires by itself
		assert.Empty(t, sim.Queues())
	})
}

func TestDefinitionsNeedNoBroker(t *testing.T) {
	cli := newCLIRunner(t, "amqp://user:s3cret@sim/shop?queue=q").withFailingDialer()
	assert.JSONEq(t, cli.requireSuccess("provision", "--definitions"), cli.requireSuccess("provision", "--definitions", "--json"))
	assert.Contains(t, cli.requireSuccess("provision", "--definitions"), `"vhost": "shop"`)
}

func TestDestroyRefusesWhileMessagesMayRemain(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		cli.requireSuccess("schedule", "--after", "1h", "--body", "x")
		before := sim.Queues()
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "1 waiting, 0 ready and 0 dead")
		assert.Equal(t, before, sim.Queues())

		time.Sleep(2 * time.Hour)
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "0 waiting, 1 ready and 0 dead")
		cli.requireSuccess("receive", "--dead-letter", "no")
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "0 waiting, 0 ready and 1 dead")
		cli.requireSuccess("dead", "purge", "--all")

		receiver := cli.startCommand("receive")
		time.Sleep(time.Second)
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "a receiver is connected")
		receiver.interrupt()
		receiver.requireExit(exitOK)

		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "add --management-url")
		assert.Contains(t, cli.requireSuccess("destroy", "--force"), `destroyed "q"`)
		assert.Empty(t, sim.Queues())
		assert.Contains(t, cli.requireSuccess("destroy"), "nothing to destroy")
	})
}

func TestDestroyDeletesBothBackendsAndNoOtherQueue(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		for _, other := range []string{"q.a", "a.q"} {
			cli.requireSuccess("schedule", "--url", "amqp://sim/?queue="+other, "--key", "k", "--after", "1h", "--body", "x")
		}
		otherQueues := sim.Queues()
		for _, scheme := range []string{"amqp", "amqp+plugin"} {
			cli.requireSuccess("schedule", "--url", scheme+"://sim/?queue=q", "--key", scheme, "--after", "1h", "--body", "x")
		}
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy"), "the plugin does not report")
		cli.requireSuccess("destroy", "--force")
		time.Sleep(2 * time.Minute) // the plugin backend's per-connection queue expires by itself
		assert.Equal(t, otherQueues, sim.Queues())
	})
}

func TestDoctorDoesNotConsumeMessages(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		assert.Contains(t, cli.runDoctor(exitOK)["topology"].Detail, "does not exist yet")
		assert.Empty(t, sim.Queues())

		cli.requireSuccess("schedule", "--body", "existing")
		time.Sleep(2 * time.Minute)
		before := sim.Queues()
		results := cli.runDoctor(exitOK)
		assert.Contains(t, results["round trip"].Detail, "arrived 0.0 ms late")
		assert.Contains(t, results["overdue"].Detail, "1 ready, and the oldest was due 2m")
		assert.Equal(t, before, sim.Queues())
		assert.Equal(t, "existing\n", cli.requireSuccess("receive", "--wait", "0"))
	})
}

func TestDoctorTimeoutExcludesRoundTripDelay(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, _ *simbroker.Broker) {
		assert.Contains(t, cli.requireSuccess("doctor", "--timeout", "1s"), "arrived 0.0 ms late")
	})
}

func TestDoctorReportsAlarm(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		sim.SetAlarm(true)
		assert.Contains(t, cli.requireFailure(exitFailed, "doctor"), "a memory or disk alarm")

		sim.SetAlarm(false)
		cli.requireSuccess("schedule", "--key", "k", "--body", "x")
		sim.SetAlarm(true)
		results := cli.runDoctor(exitFailed)
		assert.Equal(t, []admin.Status{admin.Failed, admin.Warned}, []admin.Status{results["alarm"].Status, results["consumers"].Status})
	})
}

func TestScheduleInAnAlarmIsUnconfirmed(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		sim.SetAlarm(true)
		output := cli.requireFailure(exitPartial, "schedule", "--body", "x", "--timeout", "5s")
		assert.Contains(t, output, "within 5s")
		assert.Contains(t, output, "alarm")
		assert.NotContains(t, output, "no answer")
		assert.Contains(t, cli.withStdin(strings.Repeat("{}\n", 3)).requireFailure(exitPartial, "schedule"), "Lines 1 to 3 may or may not be")
	})
}

func requireNoSuchQueue(t *testing.T, cli cliRunner) {
	t.Helper()
	for _, line := range []string{"stats", "stats --watch", "dead list", "dead redrive --all", "dead purge --all", "cancel k", "get k", "list", "reschedule k --now"} {
		require.Contains(t, cli.requireFailure(exitNotFound, strings.Fields(line)...), "no such queue", line)
	}
}

func TestMissingQueueIsNotDeclared(t *testing.T) {
	runOnSimulatedBackends(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		requireNoSuchQueue(t, cli)
		assert.Empty(t, sim.Queues())
		cli.withChannel(func(ch transport.Channel, q *admin.Queue) error { return q.Legacy.Core.Declare(ch) })
		assert.Contains(t, cli.requireSuccess("stats"), "dead 0")
	})
}

func TestDestroyOldTopologyNeedsProof(t *testing.T) {
	runOnSimulatedRabbit(t, func(t *testing.T, cli cliRunner, sim *simbroker.Broker) {
		cli.requireSuccess("schedule", "--after", "1h", "--key", "k", "--body", "x")
		expected := append(sim.Queues(), "delayq1.keys.q") // the key stream of format 1 stays
		cli.withChannel(func(ch transport.Channel, q *admin.Queue) error {
			require.NoError(t, q.Legacy.Core.Declare(ch))
			return q.Legacy.Lazy.Declare(ch)
		})
		assert.Contains(t, cli.requireFailure(exitRefused, "destroy", "--old-topology"), "dead-letter worker")
		cli.requireSuccess("destroy", "--old-topology", "--force")
		assert.ElementsMatch(t, expected, sim.Queues())
	})
}
