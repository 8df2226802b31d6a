package topology

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"unicode"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// NamePrefix starts every object name in every topology version, so that an
// operator's permission patterns survive an upgrade.
const NamePrefix = "delayq1"

// versionSuffix follows the kind in the names of topology 2. A change to any
// object's arguments needs a new suffix, because the broker refuses a declare that differs.
const versionSuffix = "-v2"

// FormatObjectName names an exchange or queue. A kind has no dot and the owner's name
// comes last, so no two owners can share an object.
func FormatObjectName(kind, owner string) string {
	return NamePrefix + "." + kind + "." + escapeName(owner)
}

// escapeName maps each name to a distinct ASCII string. RabbitMQ 3.13 closes the connection
// when a not-found error contains a name beyond Latin-1.
func escapeName(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r == '%' || r > unicode.MaxASCII }) {
		return name
	}
	escaped := url.PathEscape(name)
	if len(escaped) <= delayq.MaxNameBytes {
		return escaped
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.160s%%~%x", escaped, sum[:16])
}

// Names are the broker objects that both backends share.
type Names struct {
	// Ready is a queue, and the fanout exchange that routes to it.
	Ready string
	// Quarantine holds messages that were unacknowledged in several crashes. Its stored kind is "trial".
	Quarantine string
	Dead       string
	// Keys is the key stream, and LegacyKeys that of topology 1.
	Keys, LegacyKeys string
	// Overflow is the stream that receives the messages that a policy removes from Ready,
	// Quarantine or Dead. Control is the stream through which handles coordinate.
	// Topology 1 has neither.
	Overflow, Control string
	// Legacy is set in the names of topology 1.
	Legacy bool
	queue  string
}

// FormatName names one of the queue's objects.
func (n Names) FormatName(kind string) string {
	if !n.Legacy {
		kind += versionSuffix
	}
	return FormatObjectName(kind, n.queue)
}

func newNames(queue string, legacy bool) Names {
	n := Names{queue: queue, Legacy: legacy, LegacyKeys: FormatObjectName("keys", queue)}
	n.Keys = n.FormatName("keys")
	n.Ready, n.Quarantine, n.Dead = n.FormatName("ready"), n.FormatName("trial"), n.FormatName("dead")
	if !legacy {
		n.Overflow, n.Control = n.FormatName("overflow"), n.FormatName("control")
	}
	return n
}

// ToLegacy returns the names of the same queue in topology 1.
func (n Names) ToLegacy() Names { return newNames(n.queue, true) }

// ParseKind returns the kind in an object name, without the version suffix.
func ParseKind(object string) string {
	return strings.TrimSuffix(strings.Split(object, ".")[1], versionSuffix)
}

// NewRoute returns the direct route to one of the shared queues. The key is the queue's kind.
func (n Names) NewRoute(queue string, needs ...*LazyTopology) *Route {
	return &Route{Exchange: n.FormatName("direct"), Key: ParseKind(queue), Needs: needs}
}

// NewBinding returns the binding that the result of NewRoute needs.
func (n Names) NewBinding(queue string) transport.Binding {
	r := n.NewRoute(queue)
	return transport.Binding{From: r.Exchange, Key: r.Key, To: queue}
}

// FormatOverflowKey is the routing key with which queue dead-letters into the overflow stream.
func FormatOverflowKey(queue string) string { return "overflow-" + ParseKind(queue) }
