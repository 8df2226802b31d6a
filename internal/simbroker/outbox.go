package simbroker

// outbox runs sends to a client in order, without blocking the broker. Like amqp091-go, it
// buffers without bound. The broker's mutex guards it.
type outbox struct {
	b       *Broker
	waiting []func()
	running bool
}

func (o *outbox) enqueueSend(send func()) {
	o.waiting = append(o.waiting, send)
	if !o.running {
		o.running = true
		o.b.senders.Go(o.runSends)
	}
}

func (o *outbox) runSends() {
	o.b.mu.Lock()
	defer o.b.mu.Unlock()
	for len(o.waiting) > 0 {
		send := popFront(&o.waiting)
		o.b.mu.Unlock()
		send()
		o.b.mu.Lock()
	}
	o.running = false
}

// sendUnlessDone sends v unless done is closed first.
func sendUnlessDone[T any](c chan<- T, v T, done <-chan struct{}) {
	select {
	case <-done: // checked first, so that no value is sent after one was dropped
		return
	default:
	}
	select {
	case c <- v:
	case <-done:
	}
}
