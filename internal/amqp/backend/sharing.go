package backend

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/pool"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// processPool holds the connections that the handles of this process share.
var processPool = pool.New(transport.Dial)

// newSharing returns nil if the handle shares no connection. A handle with its own dialer
// shares none, unless a later extension is a *pool.Pool.
func newSharing(spec *topology.QueueSpec, options delayq.Options) *reconnect.Sharing {
	selected := processPool
	for _, extension := range options.Extensions {
		switch extension := extension.(type) {
		case transport.Dialer:
			selected = nil
		case *pool.Pool:
			selected = extension
		}
	}
	if selected == nil || spec.Config.Dedicated {
		return nil
	}
	// A hosted broker limits the unacknowledged messages of each connection.
	return &reconnect.Sharing{Pool: selected, PublishersOnly: spec.Config.MaxUnacked > 0, IsConnectionException: isConnectionException}
}

func isConnectionException(err error) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	isFromBroker := ok && e != nil && e.Server && !e.Recover && e.Code != amqp.ConnectionForced
	return isFromBroker || topology.ClassifyError(err) == topology.CauseUnparsableFrame
}
