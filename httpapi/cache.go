package httpapi

import (
	"maps"
	"sync"
	"time"
)

const cacheLifetime = 5 * time.Second

// resultCache keeps expensive results for cacheLifetime after their computation ends, so that their
// cost does not grow with the number of open dashboards. Cheap results are not kept, so a small
// queue is always shown exactly. The zero value is ready.
type resultCache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]cacheEntry[V]
	// generation counts the calls of invalidate.
	generation int
}

type cacheEntry[V any] struct {
	value  V
	expiry time.Time
}

// getOrCompute calls compute without the lock, so that one request's outage or timeout is not another's.
func (c *resultCache[K, V]) getOrCompute(key K, compute func() (value V, isExpensive bool, err error)) (V, error) {
	now := time.Now()
	c.mu.Lock()
	maps.DeleteFunc(c.entries, func(_ K, e cacheEntry[V]) bool { return !now.Before(e.expiry) })
	entry, found := c.entries[key]
	generation := c.generation
	c.mu.Unlock()
	if found {
		return entry.value, nil
	}

	value, isExpensive, err := compute()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && isExpensive && generation == c.generation {
		if c.entries == nil {
			c.entries = map[K]cacheEntry[V]{}
		}
		c.entries[key] = cacheEntry[V]{value, time.Now().Add(cacheLifetime)}
	}
	return value, err
}

func (c *resultCache[K, V]) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = nil
	c.generation++
}
