package publisher

import "github.com/delayq/delayq/internal/amqp/topology"

// startTask runs work on another goroutine, and then the function that work returns on the writer's.
func (p *pipeline) startTask(work func() (finish func() error)) {
	p.session.Go(func() error {
		p.declarationSlots <- struct{}{}
		finish := work()
		<-p.declarationSlots
		select {
		case p.finishedTasks <- finish:
		case <-p.session.Ctx.Done():
		}
		return nil
	})
}

func (p *pipeline) blockOnDeclaration(t *topology.LazyTopology, r *Request) {
	p.startDeclaration(t)
	p.blocked[t] = append(p.blocked[t], r)
	p.blockedCount++
}

// startDeclaration does nothing if t is being declared.
func (p *pipeline) startDeclaration(t *topology.LazyTopology) {
	if _, isStarted := p.blocked[t]; isStarted {
		return
	}
	p.blocked[t] = nil
	if t == p.native.probe {
		p.startProbe()
		return
	}
	p.declaringCount++
	p.startTask(func() func() error {
		needsFlush, err := p.Spec.EnsureUnflushed(p.session.Conn, &t.Topology)
		if err == nil && !needsFlush && p.IsUnannounced != nil {
			needsFlush = p.IsUnannounced(p.session.Conn, t)
		}
		return func() error {
			defer p.startFlush()
			if p.declaringCount--; needsFlush && err == nil {
				p.unflushed = append(p.unflushed, t)
				return nil
			}
			return p.finishDeclarations(err, t)
		}
	})
}

// startFlush makes the new queues durable with one flush, once no declaration is running. Their
// requests stay blocked until then.
func (p *pipeline) startFlush() {
	created := p.unflushed
	if p.declaringCount > 0 || len(created) == 0 {
		return
	}
	p.unflushed = nil
	p.startTask(func() func() error {
		err := p.Spec.FlushMetadata(p.session.Conn)
		return func() error { return p.finishDeclarations(err, created...) }
	})
}

// startProbe treats a failed probe as a broker without native delay, until the next connection.
func (p *pipeline) startProbe() {
	p.startTask(func() func() error {
		isAvailable, err := p.Spec.NativeDelay.Probe(p.session.Conn, p.Clock)
		if err != nil && p.session.Ctx.Err() == nil {
			p.Connections.Log.Info("delayq: cannot probe for native delay, using TTL queues", "error", err)
		}
		return func() error {
			p.native.isProbed, p.native.isAvailable = true, isAvailable
			p.unwritten = append(p.unwritten, p.takeBlocked(p.native.probe)...)
			return nil
		}
	})
}

func (p *pipeline) finishDeclarations(err error, topologies ...*topology.LazyTopology) error {
	if err != nil && !p.Spec.IsPermanentError(err) {
		return err
	}
	for _, t := range topologies {
		blocked := p.takeBlocked(t)
		if err != nil {
			for _, r := range blocked {
				r.refuse(p.Spec.AddRemediation(err))
			}
			continue
		}
		p.declaredAt[t] = p.Clock.Now().UnixNano()
		if p.OnDeclared != nil {
			p.queueOptional(p.OnDeclared(t)...)
		}
		p.unwritten = append(p.unwritten, blocked...)
	}
	return nil
}

func (p *pipeline) takeBlocked(t *topology.LazyTopology) []*Request {
	blocked := p.blocked[t]
	delete(p.blocked, t)
	p.blockedCount -= len(blocked)
	return blocked
}

// queueOptional queues requests that no caller waits for.
func (p *pipeline) queueOptional(requests ...Request) {
	for _, r := range requests {
		r.batch = newBatch(1)
		p.unwritten = append(p.unwritten, &r)
	}
}
