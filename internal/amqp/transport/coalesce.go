package transport

import (
	"net"
	"runtime"
	"sync"
)

// maxUnsentBytes is the buffer size at which Write blocks, which applies backpressure when the
// broker stops reading.
const maxUnsentBytes = 256 << 10

// coalescer merges the writes made while an earlier one is in the kernel.
// amqp091-go flushes every publish and ack, which costs both ends a system call each.
type coalescer struct {
	net.Conn
	mu      sync.Mutex
	changed sync.Cond
	unsent  []byte
	err     error
}

func newCoalescer(raw net.Conn) net.Conn {
	c := &coalescer{Conn: raw}
	c.changed.L = &c.mu
	go c.flush()
	return c
}

func (c *coalescer) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.err == nil && len(c.unsent) >= maxUnsentBytes {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.unsent = append(c.unsent, p...)
	c.changed.Broadcast()
	return len(p), nil
}

func (c *coalescer) flush() {
	var sending []byte
	for {
		c.mu.Lock()
		for c.err == nil && len(c.unsent) == 0 {
			c.changed.Wait()
		}
		c.mu.Unlock()
		runtime.Gosched() // lets runnable writers join this write

		c.mu.Lock()
		sending, c.unsent = c.unsent, sending[:0]
		c.changed.Broadcast()
		closed := c.err != nil
		c.mu.Unlock()
		if closed {
			return
		}
		if _, err := c.Conn.Write(sending); err != nil {
			_ = c.Close()
			return
		}
	}
}

// Close discards unsent bytes. connection.close is a round trip, so none remain after a clean
// close.
func (c *coalescer) Close() error {
	c.mu.Lock()
	c.err = net.ErrClosed
	c.changed.Broadcast()
	c.mu.Unlock()
	return c.Conn.Close()
}
