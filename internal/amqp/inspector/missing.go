package inspector

import (
	"sync"
	"time"

	"github.com/benbjohnson/clock"
)

// missingTTL is how long a queue found missing is not counted again. Each miss
// costs a channel, and a line in the broker's log.
const missingTTL = 30 * time.Second

// MissingCache holds the names of queues that were recently found missing. It is safe for concurrent use.
type MissingCache struct {
	clock clock.Clock

	mu       sync.Mutex
	expiries map[string]time.Time
	// version counts the calls of Remove.
	version uint64
}

// NewMissingCache returns an empty cache.
func NewMissingCache(clk clock.Clock) *MissingCache {
	return &MissingCache{clock: clk, expiries: map[string]time.Time{}}
}

// Remove records that the queue has been declared.
func (c *MissingCache) Remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.expiries, name)
	c.version++
}

func (c *MissingCache) getVersion() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// add records a miss, unless a queue has been declared since version.
func (c *MissingCache) add(name string, version uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.version == version {
		c.expiries[name] = c.clock.Now().Add(missingTTL)
	}
}

func (c *MissingCache) contains(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	expiry, found := c.expiries[name]
	return found && c.clock.Now().Before(expiry)
}
