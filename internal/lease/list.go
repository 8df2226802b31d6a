// Package lease keeps a handle's leases in order of their deadlines.
package lease

import "math"

// Lease is a list node with the backend's data in the same allocation.
type Lease[T any] struct {
	Value T

	previous, next *Lease[T]
	deadline       int64
	active         bool
}

// IsActive reports whether the lease is in a List and its deadline is after now.
func (l *Lease[T]) IsActive(now int64) bool { return l.active && now < l.deadline }

// IsListed reports whether the lease is in a List.
func (l *Lease[T]) IsListed() bool { return l.active }

// List is an intrusive list of leases, earliest deadline first. The zero value is
// empty. It is not safe for concurrent use. Deadlines are Unix nanoseconds.
type List[T any] struct {
	first, last *Lease[T]
	count       int
}

// Len returns the number of leases.
func (s *List[T]) Len() int { return s.count }

// Add appends l. A handle has one ack timeout, so the newest lease expires last.
func (s *List[T]) Add(l *Lease[T], deadline int64) {
	if s.last == nil {
		s.first = l
	} else {
		s.last.next, l.previous = l, s.last
	}
	s.last, l.deadline, l.active = l, deadline, true
	s.count++
}

// Remove removes l if it is in the list.
func (s *List[T]) Remove(l *Lease[T]) {
	if !l.active {
		return
	}
	if l.previous == nil {
		s.first = l.next
	} else {
		l.previous.next = l.next
	}
	if l.next == nil {
		s.last = l.previous
	} else {
		l.next.previous = l.previous
	}
	l.previous, l.next, l.active = nil, nil, false
	s.count--
}

// NextDeadline returns the earliest deadline, or math.MaxInt64 if the list is empty.
func (s *List[T]) NextDeadline() int64 {
	if s.first == nil {
		return math.MaxInt64
	}
	return s.first.deadline
}

// PopExpired removes and returns the first lease if its deadline is at or before
// now, and otherwise returns nil.
func (s *List[T]) PopExpired(now int64) *Lease[T] {
	l := s.first
	if l == nil || now < l.deadline {
		return nil
	}
	s.Remove(l)
	return l
}

// PopAll removes and yields every lease, earliest deadline first.
func (s *List[T]) PopAll(yield func(*Lease[T]) bool) {
	for s.first != nil {
		if !yield(s.PopExpired(math.MaxInt64)) {
			return
		}
	}
}

// All yields every lease, earliest deadline first. The caller must not change the list meanwhile.
func (s *List[T]) All(yield func(*Lease[T]) bool) {
	for l := s.first; l != nil; l = l.next {
		if !yield(l) {
			return
		}
	}
}
