package publisher

import (
	"time"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	// maxNativeNackCount allows for 3 s of nacks. A max-length policy counts delayed messages
	// against the ready queue, and the strategy's own queues may still have capacity.
	maxNativeNackCount = 6
	// A horizon is later than its message's due time by a fraction of the delay, and by at least
	// minHorizonLead, so that few messages need a new one.
	horizonLeadDivisor, minHorizonLead = 16, int64(5 * time.Second)
)

// nativeState is what a pipeline knows about native delay.
type nativeState struct {
	// probe stands for the probe among the declarations that block requests.
	probe                 *topology.LazyTopology
	isProbed, isAvailable bool
	// horizons holds the last ones announced, for keyed and for unkeyed messages.
	horizons map[bool]int64
}

// selectNativeRoute returns nil if r must use the strategy's route. Before the probe, it returns the
// route that r would use. A message that has arrived early never gets one, so a wrong result of
// the probe costs only one more publish.
func (p *pipeline) selectNativeRoute(r *Request, now int64) *topology.Route {
	if p.Spec.NativeDelay == nil || (p.native.isProbed && !p.native.isAvailable) || r.RedeclareBefore != 0 || r.nackCount >= maxNativeNackCount {
		return nil
	}
	return p.Spec.NativeDelay.SelectRoute(time.Unix(0, now), time.Unix(0, r.Until))
}

// extendHorizon queues the announcement of a horizon that covers r, unless the last one does.
func (p *pipeline) extendHorizon(r *Request, now int64) {
	e, err := wire.Decode(r.Body)
	isKeyed := err == nil && e.Key != ""
	if p.OnHorizon == nil || r.Until <= p.native.horizons[isKeyed] {
		return
	}
	horizon := r.Until + max((r.Until-now)/horizonLeadDivisor, minHorizonLead)
	p.native.horizons[isKeyed] = horizon
	p.queueOptional(p.OnHorizon(isKeyed, time.Unix(0, horizon)))
}
