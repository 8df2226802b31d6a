package subject

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeromicro/go-zero/core/collection"
	"k8s.io/client-go/util/workqueue"

	"github.com/delayq/delayq"
)

// bodyChannel carries bodies from timer callbacks to the consumer.
type bodyChannel chan []byte

// newBodyChannel has a large buffer, so that callback goroutines rarely block and accumulate.
func newBodyChannel() bodyChannel { return make(bodyChannel, 1<<16) }

// Consume avoids a select for each message, which would slow the peer.
func (o bodyChannel) Consume(ctx context.Context, handle func([]byte)) error {
	context.AfterFunc(ctx, func() { o <- nil })
	for body := range o {
		if body == nil {
			break
		}
		handle(body)
	}
	return nil
}

// afterFunc uses one runtime timer per message. Only keyed messages use the map.
type afterFunc struct {
	unsupportedMethods
	bodyChannel
	mu     sync.Mutex
	timers map[string]*time.Timer
}

func openAfterFunc(context.Context, string) (Subject, error) {
	return &afterFunc{bodyChannel: newBodyChannel(), timers: map[string]*time.Timer{}}, nil
}

func (a *afterFunc) Schedule(_ context.Context, msgs []delayq.Message) error {
	for i := range msgs {
		m := &msgs[i]
		body := bytes.Clone(m.Body)
		if m.Key == "" {
			time.AfterFunc(getDelay(m), func() { a.bodyChannel <- body })
		} else {
			a.replaceTimer(m.Key, getDelay(m), body)
		}
	}
	return nil
}

func (a *afterFunc) replaceTimer(key string, delay time.Duration, body []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if old := a.timers[key]; old != nil {
		old.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		a.mu.Lock()
		live := a.timers[key] == timer
		if live {
			delete(a.timers, key)
		}
		a.mu.Unlock()
		if live {
			a.bodyChannel <- body
		}
	})
	a.timers[key] = timer
}

func (a *afterFunc) Cancel(_ context.Context, keys []string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, key := range keys {
		if timer := a.timers[key]; timer != nil {
			timer.Stop()
			delete(a.timers, key)
		}
	}
	return nil
}

// Close does not stop the timers, because tracking them would add overhead to the peer.
func (*afterFunc) Close() error { return nil }

// kubernetes is client-go's delaying workqueue. Its items must be comparable.
type kubernetes struct {
	unsupportedMethods
	queue workqueue.TypedDelayingInterface[*[]byte]
}

func openWorkqueue(context.Context, string) (Subject, error) {
	return &kubernetes{queue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[*[]byte]{})}, nil
}

func (k *kubernetes) Schedule(_ context.Context, msgs []delayq.Message) error {
	for i := range msgs {
		k.queue.AddAfter(new(bytes.Clone(msgs[i].Body)), getDelay(&msgs[i]))
	}
	return nil
}

func (k *kubernetes) Consume(ctx context.Context, handle func([]byte)) error {
	context.AfterFunc(ctx, k.queue.ShutDown)
	for {
		body, isShutDown := k.queue.Get()
		if isShutDown {
			return nil
		}
		handle(*body)
		k.queue.Done(body)
	}
}

func (k *kubernetes) Close() error {
	k.queue.ShutDown()
	return nil
}

const (
	// The wheel does not compensate for missed ticks, so a shorter tick increases lateness.
	wheelTick  = 5 * time.Millisecond
	wheelSlots = 1 << 12 // one turn covers the delays of a timed run
)

// wheel is go-zero's TimingWheel, in which every timer needs a key.
type wheel struct {
	unsupportedMethods
	bodyChannel
	timers *collection.TimingWheel
	serial atomic.Int64
}

func openWheel(context.Context, string) (Subject, error) {
	w := &wheel{bodyChannel: newBodyChannel()}
	var err error
	w.timers, err = collection.NewTimingWheel(wheelTick, wheelSlots, func(_, value any) {
		body, _ := value.([]byte)
		w.bodyChannel <- body
	})
	return w, err
}

func (w *wheel) Schedule(_ context.Context, msgs []delayq.Message) error {
	for i := range msgs {
		m := &msgs[i]
		var key any
		if m.Key == "" {
			key = w.serial.Add(1)
		} else {
			key = m.Key
		}
		// The tick in progress counts as a whole one, and another may be pending.
		delay := time.Duration(divideRoundingUp(getDelay(m), wheelTick)+2) * wheelTick
		if err := w.timers.SetTimer(key, bytes.Clone(m.Body), delay); err != nil {
			return err
		}
	}
	return nil
}

func (w *wheel) Cancel(_ context.Context, keys []string) error {
	for _, key := range keys {
		if err := w.timers.RemoveTimer(key); err != nil {
			return err
		}
	}
	return nil
}

func (w *wheel) Close() error {
	w.timers.Stop()
	return nil
}
