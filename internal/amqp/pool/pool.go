// Package pool multiplexes the connections of several handles onto one broker connection. Each
// user gets a transport.Conn that is a set of channels, and that it can close or abort without
// affecting the other users. The last user closes the broker connection.
package pool

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/delayq/delayq/internal/amqp/transport"
)

const (
	// Each user has a share of channel_max within these bounds, so that targetUserCount fit if possible.
	minChannelsPerUser, maxChannelsPerUser = 12, 32
	targetUserCount                        = 20
	// probeTimeout is how long a new user waits for an open connection to answer.
	probeTimeout = 5 * time.Second
)

// Pool is safe for concurrent use. It runs no goroutine while it has no user.
type Pool struct {
	dial transport.Dialer

	mu sync.Mutex
	// connections holds those that accept new users, oldest first.
	connections []*sharedConn
}

// sharedConn is one broker connection.
type sharedConn struct {
	target     transport.Target
	cancelDial context.CancelFunc
	// dialed is closed when conn or dialErr is set.
	dialed  chan struct{}
	conn    transport.Conn
	dialErr error

	// These are guarded by Pool.mu. slotCount also includes former users whose channels are still open.
	userCount, slotCount int
}

// New returns a Pool that opens its connections with dial.
func New(dial transport.Dialer) *Pool { return &Pool{dial: dial} }

// Dial is a transport.Dialer. Callers share a connection if all fields of their targets are equal.
// It opens another connection if the existing ones are full, blocked by an alarm or unresponsive.
func (p *Pool) Dial(ctx context.Context, target transport.Target) (transport.Conn, error) {
	for ctx.Err() == nil {
		shared, wasOpen := p.addUser(target)
		select {
		case <-shared.dialed:
		case <-ctx.Done():
			p.abandonDial(shared)
			return nil, ctx.Err()
		}
		if shared.dialErr != nil {
			p.abandonDial(shared)
			return nil, shared.dialErr
		}
		if !p.reserveSlot(shared) {
			p.abandonDial(shared)
			continue
		}
		conn := newVirtualConn(shared.conn, func() bool { return p.removeUser(shared) }, func() { p.releaseSlot(shared) })
		if !wasOpen || conn.probe(ctx) == nil {
			return conn, nil
		}
		if ctx.Err() == nil {
			p.retireConnection(shared)
		}
		conn.Abort()
	}
	return nil, ctx.Err()
}

// HasConnection reports whether Dial would use a connection to target that is already open.
func (p *Pool) HasConnection(target transport.Target) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	shared := p.findConnection(target)
	return shared != nil && shared.conn != nil
}

// findConnection needs the mutex. The result may still be dialing.
func (p *Pool) findConnection(target transport.Target) *sharedConn {
	for _, shared := range p.connections {
		if shared.target == target && (shared.conn == nil || (shared.hasFreeSlot() && !shared.conn.Blocked())) {
			return shared
		}
	}
	return nil
}

func (s *sharedConn) hasFreeSlot() bool {
	return s.slotCount < s.conn.ChannelLimit()/getChannelShare(s.conn)
}

// getChannelShare returns how many of conn's channels are reserved for each user.
func getChannelShare(conn transport.Conn) int {
	limit := conn.ChannelLimit()
	return min(max(limit/targetUserCount, minChannelsPerUser), maxChannelsPerUser, limit)
}

// addUser starts a dial unless a connection to target is open or being dialed.
func (p *Pool) addUser(target transport.Target) (_ *sharedConn, wasOpen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	shared := p.findConnection(target)
	if shared == nil {
		ctx, cancel := context.WithCancel(context.Background()) // the dial can outlive the user that starts it
		shared = &sharedConn{target: target, cancelDial: cancel, dialed: make(chan struct{})}
		p.connections = append(p.connections, shared)
		go p.dialConnection(ctx, shared)
	}
	shared.userCount++
	return shared, shared.conn != nil
}

func (p *Pool) dialConnection(ctx context.Context, shared *sharedConn) {
	defer close(shared.dialed)
	defer shared.cancelDial()
	conn, err := p.dial(ctx, shared.target)
	if err != nil {
		shared.dialErr = err
		p.retireConnection(shared)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	shared.conn = conn
}

// abandonDial removes a user that has no slot.
func (p *Pool) abandonDial(shared *sharedConn) {
	if !p.removeUser(shared) {
		return
	}
	shared.cancelDial()
	if <-shared.dialed; shared.conn != nil {
		shared.conn.Abort()
	}
}

// removeUser reports whether the caller was the last user, who must close the connection.
func (p *Pool) removeUser(shared *sharedConn) (wasLast bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if shared.userCount--; shared.userCount == 0 {
		p.deleteConnection(shared)
	}
	return shared.userCount == 0
}

// retireConnection keeps new users off a connection. Its current users keep it.
func (p *Pool) retireConnection(shared *sharedConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deleteConnection(shared)
}

// deleteConnection needs the mutex.
func (p *Pool) deleteConnection(shared *sharedConn) {
	p.connections = slices.DeleteFunc(p.connections, func(other *sharedConn) bool { return other == shared })
}

func (p *Pool) reserveSlot(shared *sharedConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !shared.hasFreeSlot() {
		return false
	}
	shared.slotCount++
	return true
}

func (p *Pool) releaseSlot(shared *sharedConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	shared.slotCount--
}
