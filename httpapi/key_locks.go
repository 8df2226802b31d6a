package httpapi

import (
	"context"
	"fmt"
	"sync"
)

// keyLocks serialises the requests that read a key's message and then change it. The zero value is ready.
type keyLocks struct {
	// held maps each locked key to a channel that is closed when it is unlocked.
	held sync.Map
}

func (l *keyLocks) lockKey(ctx context.Context, key string) (unlock func(), err error) {
	unlocked := make(chan struct{})
	for {
		other, isHeld := l.held.LoadOrStore(key, unlocked)
		if !isHeld {
			return func() {
				l.held.Delete(key)
				close(unlocked)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, fmt.Errorf("another request is changing this key: %w", ctx.Err())
		}
	}
}
