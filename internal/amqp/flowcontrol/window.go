package flowcontrol

import "time"

// A prefetch doubles if its window filled within a threshold. Due messages have
// the shorter one, because they must be delivered before stallTimeout.
const (
	earlyFillThreshold = int64(time.Second)
	dueFillThreshold   = int64(100 * time.Millisecond)
)

// Window is the prefetch of one AMQP consumer. Prefetch is fixed when a consumer
// starts, and a cancelled consumer keeps its unacknowledged messages. So replacing
// a consumer grants one more window.
type Window struct {
	Prefetch     int
	UnackedCount int
	// ArrivalCount is the number of messages that the consumer has received.
	ArrivalCount int

	fillStart             int64
	fillCount             int
	filledWithinThreshold bool
	lastArrivedEarly      bool
}

// NewWindow returns the window of a consumer that starts at now.
func NewWindow(prefetch int, now int64) Window { return Window{Prefetch: prefetch, fillStart: now} }

// IsSaturated reports whether the broker can send no more through w.
func (w *Window) IsSaturated() bool { return w.UnackedCount >= w.Prefetch }

// ReceivesDueMessages reports whether the last message was already due on arrival.
func (w *Window) ReceivesDueMessages() bool { return w.ArrivalCount > 0 && !w.lastArrivedEarly }

// recordArrival reports whether another Prefetch messages have arrived.
func (w *Window) recordArrival(early bool, now int64) (filled bool) {
	w.UnackedCount++
	w.ArrivalCount++
	w.lastArrivedEarly = early
	if w.fillCount++; w.fillCount < w.Prefetch {
		return false
	}
	threshold := dueFillThreshold
	if early {
		threshold = earlyFillThreshold
	}
	w.filledWithinThreshold, w.fillStart, w.fillCount = now-w.fillStart < threshold, now, 0
	return true
}
