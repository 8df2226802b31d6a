package topology_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/topology"
)

func TestPreconditionFailureIsPermanentUnlessARetryCanFixIt(t *testing.T) {
	spec, err := topology.ParseQueueSpec("amqp://host/")
	require.NoError(t, err)
	for reason, expected := range map[string]bool{
		"inequivalent arg 'x-queue-type' for queue 'q'":                      true,
		"queue limit in vhost '/' (12) is reached":                           true,
		"delivery acknowledgement on channel 1 timed out":                    false,
		"stream queue 'q' does not have a running replica on the local node": false,
	} {
		assert.Equal(t, expected, spec.IsPermanentError(&amqp.Error{Code: amqp.PreconditionFailed, Reason: reason}), reason)
	}
}
