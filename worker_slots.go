package delayq

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// workerSlot is the right to receive a message and run its handler. One runner has it at a time.
type workerSlot struct {
	// current is the slot's latest attempt, which may have finished.
	current atomic.Pointer[attempt]
	// interruptReceive cancels receiveCtx. The slot's runner replaces both under slotSet.mu.
	receiveCtx       context.Context
	interruptReceive context.CancelFunc
	// skipped are the deliveries to release when the slot stops receiving.
	skipped []*Delivery
	_       [8]byte // padding to a cache line
}

func (slot *workerSlot) getRunningAttempt() *attempt {
	if a := slot.current.Load(); a != nil && !a.isFinished() {
		return a
	}
	return nil
}

// slotSet passes slots to the attempts that gave up theirs to wait, as for a route's limiter.
// Such an attempt takes precedence over a new message.
type slotSet struct {
	all          []workerSlot
	receiveCtx   context.Context
	requestCount atomic.Int64 // len(requests)

	mu       sync.Mutex
	requests []slotRequest // oldest first
	unused   []*workerSlot // those whose loop has ended
}

type slotRequest struct {
	attempt *attempt
	result  chan *workerSlot
}

func (s *slotSet) createSlots(receiveCtx context.Context, count int) {
	s.all, s.receiveCtx = make([]workerSlot, count), receiveCtx
	for i := range s.all {
		s.resetInterrupt(&s.all[i])
	}
}

// listAttempts yields the running attempts.
func (s *slotSet) listAttempts(yield func(*attempt) bool) {
	for i := range s.all {
		if a := s.all[i].getRunningAttempt(); a != nil && !yield(a) {
			return
		}
	}
}

func (s *slotSet) resetInterrupt(slot *workerSlot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.receiveCtx, slot.interruptReceive = context.WithCancel(s.receiveCtx)
}

// interruptIdleSlot makes one runner that has no attempt check for requests.
func (s *slotSet) interruptIdleSlot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.all {
		if slot := &s.all[i]; slot.getRunningAttempt() == nil && slot.receiveCtx.Err() == nil {
			slot.interruptReceive()
			return
		}
	}
}

// acquireSlot blocks until a has a slot. It returns nil if ctx ends first.
func (s *slotSet) acquireSlot(ctx context.Context, a *attempt) *workerSlot {
	request := slotRequest{a, make(chan *workerSlot, 1)}
	s.mu.Lock()
	s.setRequests(append(s.requests, request))
	if last := len(s.unused) - 1; last >= 0 {
		s.grantRequest(s.unused[last])
		s.unused = s.unused[:last]
	}
	s.mu.Unlock()
	if len(request.result) == 0 {
		s.interruptIdleSlot()
	}
	select {
	case slot := <-request.result:
		return slot
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.requests, request); i >= 0 {
		s.setRequests(slices.Delete(s.requests, i, i+1))
		return nil
	}
	return <-request.result
}

// offerSlot passes slot to the oldest request, and reports whether there was one.
func (s *slotSet) offerSlot(slot *workerSlot) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grantRequest(slot)
}

// releaseSlot passes slot, whose loop has ended, to the oldest request or to a later one.
func (s *slotSet) releaseSlot(slot *workerSlot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.grantRequest(slot) {
		s.unused = append(s.unused, slot)
	}
}

// grantRequest needs the mutex.
func (s *slotSet) grantRequest(slot *workerSlot) bool {
	if len(s.requests) == 0 {
		return false
	}
	slot.current.Store(s.requests[0].attempt)
	s.requests[0].result <- slot
	s.setRequests(slices.Delete(s.requests, 0, 1))
	return true
}

func (s *slotSet) setRequests(requests []slotRequest) {
	s.requests = requests
	s.requestCount.Store(int64(len(requests)))
}
