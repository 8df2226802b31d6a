package backend

import (
	"time"

	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
)

// maxDeclarationWait keeps a connection that an alarm has blocked from blocking the others.
const maxDeclarationWait = 2 * time.Second

// coreDeclarer declares the core topology. The connections of a handle that reconnect together
// share one declaration, because a broker that has just booted is short of CPU time.
type coreDeclarer struct {
	spec *topology.QueueSpec
	// lock guards lastStartTime. It is a channel, so that a wait for it can time out.
	lock chan struct{}
	// lastStartTime is that of the last declaration that succeeded.
	lastStartTime time.Time
}

func newCoreDeclarer(spec *topology.QueueSpec) *coreDeclarer {
	return &coreDeclarer{spec: spec, lock: make(chan struct{}, 1)}
}

// ensureSince returns once a declaration that started after failureTime has succeeded.
func (d *coreDeclarer) ensureSince(s *reconnect.Session, failureTime time.Time) error {
	select {
	case d.lock <- struct{}{}:
		defer func() { <-d.lock }()
	case <-time.After(maxDeclarationWait):
		return d.spec.Ensure(s.Conn, &d.spec.Core)
	case <-s.Ctx.Done():
		return s.Ctx.Err()
	}
	if d.lastStartTime.After(failureTime) {
		return nil
	}
	startTime := time.Now()
	err := d.spec.Ensure(s.Conn, &d.spec.Core)
	if err == nil {
		d.lastStartTime = startTime
	}
	return err
}
