package duequeue

// heap is a binary min-heap. container/heap would allocate for every entry.
type heap[T any] []Entry[T]

func (h *heap[T]) push(e Entry[T]) {
	*h = append(*h, e)
	s := *h
	i := len(s) - 1
	for i > 0 && e.getSortKey().isBefore(s[(i-1)/2].getSortKey()) {
		s[i] = s[(i-1)/2]
		i = (i - 1) / 2
	}
	s[i] = e
}

func (h *heap[T]) pop() Entry[T] {
	s, n := *h, len(*h)-1
	first, last := s[0], s[n]
	s[n] = Entry[T]{}
	*h = s[:n]
	if n > 0 {
		h.siftDown(0, last)
	}
	return first
}

func (h *heap[T]) heapify() {
	for i := len(*h)/2 - 1; i >= 0; i-- {
		h.siftDown(i, (*h)[i])
	}
}

// siftDown stores e at index i or at a descendant of i, restoring the heap order.
func (h *heap[T]) siftDown(i int, e Entry[T]) {
	s := *h
	for child := 2*i + 1; child < len(s); child = 2*i + 1 {
		if child+1 < len(s) && s[child+1].getSortKey().isBefore(s[child].getSortKey()) {
			child++
		}
		if !s[child].getSortKey().isBefore(e.getSortKey()) {
			break
		}
		s[i], i = s[child], child
	}
	s[i] = e
}
