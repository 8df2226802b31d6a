package bridge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// sourceDeliveryLimit is the number of redeliveries after which the broker dead-letters a message
// to the next queue. It is the only way to remove a message that closes the connection before it
// can be rejected.
const sourceDeliveryLimit = int64(30)

// overflowDeliveryLimit is the delivery limit of the overflow and restore queues. It is lower
// because a message that cannot be parsed blocks the consumer again in each queue.
const overflowDeliveryLimit = int64(10)

// objectNames are the names of the broker objects of one source exchange. They derive from its
// name, so that all its bridges share one source queue and no message is consumed twice.
type objectNames struct {
	// source (stored kind "intake") is the queue bound to the source exchange.
	source string
	// sourceDeadLetter (stored kind "aside") receives the dead letters of source: messages that
	// expired while no bridge was running, which the plugin would have kept, and messages that are too
	// large to store or to parse.
	sourceDeadLetter string
	// oversize receives the dead letters of sourceDeadLetter. It has no consumer.
	oversize string
	// overflow receives them too, because a policy can drop messages from oversize. The exchange of
	// the same name is its dead-letter exchange.
	overflow string
	// active and restore receive the dead letters of overflow while a bridge runs; see restore.go.
	active, restore string
	// retained is restore's dead-letter exchange. It has no bindings, so restore
	// keeps its dead letters until an operator binds a queue to it.
	retained string
	// probe is an exchange with no bindings, so the broker returns every message published to it.
	probe string
}

func newObjectNames(from string) objectNames {
	formatName := func(kind string) string { return formatObjectName(kind, from) }
	return objectNames{
		source: formatName("intake"), sourceDeadLetter: formatName("aside"), oversize: formatName("oversize"), probe: formatName("probe"),
		overflow: formatName("overflow"), active: formatName("active"), restore: formatName("restore"), retained: formatName("retained"),
	}
}

func formatObjectName(kind, from string) string {
	return topology.FormatObjectName("bridge-"+kind, shortenName(from))
}

// listConsumedQueues returns the queues that a bridge consumes, those with the oldest messages first.
func (n objectNames) listConsumedQueues() []string {
	return []string{n.restore, n.overflow, n.sourceDeadLetter, n.source}
}

// shortenName returns name if it fits delayq.MaxNameBytes, and otherwise a
// prefix of name followed by a hash of all of it.
func shortenName(name string) string {
	if len(name) <= delayq.MaxNameBytes {
		return name
	}
	const prefixBytes = 160
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s~%x", strings.ToValidUTF8(name[:prefixBytes], ""), sum[:16])
}

// ValidateSource returns an error that matches delayq.ErrInvalid if from cannot
// be the name of a bridge's source exchange.
func ValidateSource(from string) error {
	var problem string
	switch {
	case from == "":
		problem = "has no name"
	case len(from) > maxExchangeBytes:
		problem = fmt.Sprintf("has a name of %d bytes, which is over %d bytes", len(from), maxExchangeBytes)
	case strings.HasPrefix(from, topology.NamePrefix+"."):
		problem = fmt.Sprintf("starts with %q, which is reserved for delayq's own objects", topology.NamePrefix+".")
	// ValidateName also limits the length, so it checks one character at a time.
	case !utf8.ValidString(from) || strings.ContainsFunc(from, func(r rune) bool { return delayq.ValidateName(string(r)) != nil }):
		problem = "has a name with invalid UTF-8 or a control character"
	default:
		return nil
	}
	return fmt.Errorf("%w: the source exchange %s", delayq.ErrInvalid, problem)
}

// Topology returns the source exchange from and the broker objects that all of
// its bridges share, in declaration order. It excludes the objects of the delayq
// queue and the target exchange. from must satisfy ValidateSource.
func Topology(from string) transport.Topology {
	n := newObjectNames(from)
	var t transport.Topology
	for _, name := range []string{n.retained, n.overflow} {
		// Each is its own alternate exchange, so that a policy cannot give it a route.
		t.Exchanges = append(t.Exchanges, transport.Exchange{Name: name, Kind: amqp.ExchangeFanout, Args: topology.NewAlternateArgs(name)})
	}
	for _, name := range []string{n.restore, n.oversize, n.sourceDeadLetter, from, n.probe} {
		t.Exchanges = append(t.Exchanges, transport.Exchange{Name: name, Kind: amqp.ExchangeFanout})
	}
	addQueue := func(exchange, queue, deadLetterExchange string, deliveryLimit int64) amqp.Table {
		args := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": deliveryLimit}
		if deadLetterExchange != "" {
			args["x-dead-letter-exchange"] = deadLetterExchange
			args["x-dead-letter-strategy"] = "at-least-once"
			args["x-overflow"] = "reject-publish"
		}
		t.Queues = append(t.Queues, transport.Queue{Name: queue, Args: args})
		t.Bindings = append(t.Bindings, transport.Binding{From: exchange, To: queue})
		return args
	}
	addQueue(n.restore, n.restore, n.retained, overflowDeliveryLimit)
	addQueue(n.oversize, n.overflow, n.overflow, overflowDeliveryLimit)
	addQueue(n.oversize, n.oversize, "", topology.DeliveryLimit)
	addQueue(n.sourceDeadLetter, n.sourceDeadLetter, n.oversize, sourceDeliveryLimit)
	// Only one bridge consumes at a time, which preserves the order of the operations on a key.
	addQueue(from, n.source, n.sourceDeadLetter, sourceDeliveryLimit)["x-single-active-consumer"] = true
	return t
}

func (b *Bridge) declareTopology(conn transport.Conn) error {
	t := Topology(b.cfg.From)
	if b.spec.Config.Provisioned {
		// Nothing consumes oversize, so an expires policy deletes it. It holds only copies.
		t.Queues = slices.DeleteFunc(t.Queues, func(q transport.Queue) bool { return q.Name == b.names.oversize })
	}
	// The steps that refer to the source exchange are separate, so that their errors have their own fix.
	isSourceExchange := func(e transport.Exchange) bool { return e.Name == b.cfg.From }
	isSourceBinding := func(binding transport.Binding) bool { return binding.From == b.cfg.From }
	exchange := transport.Topology{Exchanges: []transport.Exchange{t.Exchanges[slices.IndexFunc(t.Exchanges, isSourceExchange)]}}
	binding := transport.Topology{Bindings: []transport.Binding{t.Bindings[slices.IndexFunc(t.Bindings, isSourceBinding)]}}
	t.Bindings = slices.DeleteFunc(t.Bindings, isSourceBinding)
	if err := b.spec.Ensure(conn, &exchange); err != nil {
		return addSourceRemediation(err, b.cfg.From)
	}
	if err := b.spec.Ensure(conn, &t); err != nil {
		return err
	}
	return addSourceRemediation(b.spec.Ensure(conn, &binding), b.cfg.From)
}

// addSourceRemediation adds the fix, if one is known, to an error from declaring or binding the source exchange from.
func addSourceRemediation(err error, from string) error {
	switch {
	case topology.ClassifyError(err) == topology.CauseInequivalentArgument:
		return &topology.RemediationError{Cause: err, Fix: "the source must be a dedicated durable fanout exchange: choose a new name, and see docs/guides/replacing-the-plugin.md"}
	case transport.HasCode(err, amqp.AccessRefused):
		return &topology.RemediationError{Cause: err, Fix: fmt.Sprintf("grant the user configure and read on %q, and use a name that does not start with amq.", from)}
	}
	return err
}

// addRemediation adds the fix to a broker error, if one is known and err has none.
func (b *Bridge) addRemediation(err error) error {
	if _, hasFix := errors.AsType[*topology.RemediationError](err); !hasFix && b.spec.Config.Provisioned && transport.HasCode(err, amqp.NotFound) {
		return &topology.RemediationError{Cause: err, Fix: `run "delayq provision" for this bridge, or start it once without declare=false, as a user who may configure`}
	}
	return b.spec.AddRemediation(err)
}
