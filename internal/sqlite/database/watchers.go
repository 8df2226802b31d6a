package database

import "sync"

// Watcher learns of the commits that can give a blocked receiver work.
type Watcher struct {
	// Queue is a store.QueueID's Number.
	Queue int64
	// Notify gets the time from which there can be work. It must not block.
	Notify func(wakeTime int64)
}

// anyQueue selects every watcher.
const anyQueue = -1

type watchers struct {
	mu     sync.Mutex
	active map[*Watcher]struct{}
}

func (s *watchers) add(w *Watcher) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active[w] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.active, w)
	}
}

func (s *watchers) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.active) == 0
}

func (s *watchers) notify(queue, wakeTime int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.active {
		if queue == anyQueue || queue == w.Queue {
			w.Notify(wakeTime)
		}
	}
}
