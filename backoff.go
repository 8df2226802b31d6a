package delayq

import (
	"math/rand/v2"
	"time"
)

// Backoff returns the delay after a failed attempt, counted from 1. A Worker calls it
// concurrently.
type Backoff func(attempt int) time.Duration

// ExponentialBackoff doubles the delay from first up to limit. Each delay is drawn from the
// upper half of its step, so that simultaneous failures are not retried simultaneously. It is
// always positive.
func ExponentialBackoff(first, limit time.Duration) Backoff {
	first, limit = max(first, 1), max(limit, 1)
	return func(attempt int) time.Duration {
		step := limit
		// Shifting the limit down cannot overflow, as shifting first up could.
		if doublings := max(attempt, 1) - 1; first <= limit>>doublings {
			step = first << doublings
		}
		return step - rand.N(step/2+1)
	}
}
