package bridge

import (
	"cmp"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// DefaultQueue returns the name of the delayq queue in which a bridge stores
// the messages of the source exchange from, unless Config.Queue is set.
func DefaultQueue(from string) string { return shortenName("bridge." + from) }

// selectQueue replaces the queue parameter of cfg.URL, which may be a service's,
// with the bridge's queue. If it has replaced a different name with the default,
// it returns that name.
func (cfg *Config) selectQueue() (ignoredQueue string, err error) {
	// ParseQueueSpec rejects malformed parameters, which url.URL.Query would discard.
	if _, err := topology.ParseQueueSpec(cfg.URL); err != nil {
		return "", err
	}
	u, err := delayq.ParseURL(cfg.URL)
	if err != nil {
		return "", err
	}
	params, queue := u.Query(), cmp.Or(cfg.Queue, DefaultQueue(cfg.From))
	if cfg.Queue == "" && params.Get("queue") != queue {
		ignoredQueue = params.Get("queue")
	}
	params.Set("queue", queue)
	u.RawQuery = params.Encode()
	cfg.URL = u.String()
	return ignoredQueue, nil
}

// checkIgnoredQueue fails if an earlier bridge for the same source exchange has
// used a queue other than the default. That queue may be ignoredQueue, whose
// messages would then stay undelivered, but AMQP cannot tell it from a service's
// queue without consuming from it.
func (b *Bridge) checkIgnoredQueue(conn transport.Conn, ignoredQueue string) error {
	if ignoredQueue == "" {
		return nil
	}
	// A bridge declares its delayq queue before the source queue, so this order is safe while another
	// one starts.
	hasRun, err := hasAnyQueue(conn, b.names.source)
	if err != nil {
		return err
	}
	hasDefault, err := hasAnyQueue(conn, b.spec.Names.Ready, b.spec.Legacy.Names.Ready)
	if err != nil {
		return err
	}
	if hasRun && !hasDefault {
		return &topology.RemediationError{
			Cause: fmt.Errorf("%w: an earlier bridge for exchange %q stored its messages in a queue other than %q",
				delayq.ErrInvalid, b.cfg.From, b.spec.Config.Queue),
			Fix: fmt.Sprintf("pass that queue's name as --queue (the URL's queue=%s is not used, because it may be a service's)", ignoredQueue),
		}
	}
	b.log.Warn("delayq: the bridge does not use the URL's queue; --queue selects a queue", "url_queue", ignoredQueue)
	return nil
}

func hasAnyQueue(conn transport.Conn, queues ...string) (bool, error) {
	for _, queue := range queues {
		t := transport.Topology{Queues: []transport.Queue{{Name: queue}}}
		if err := transport.WithChannel(conn, t.Check); !transport.HasCode(err, amqp.NotFound) {
			return err == nil, err
		}
	}
	return false, nil
}
