package database

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/internal/wait"
)

// DefaultLockTimeout is how long a write waits for another connection's transaction.
const DefaultLockTimeout = 5 * time.Second

// Operation is one caller's part of a transaction. It is used once.
type Operation struct {
	// Run is called on the writer's goroutine. It is called again if another operation has failed the transaction.
	Run func(*store.Transaction)
	// RowCount is about how many rows it changes.
	RowCount int
	// SkipsSync means that a power loss may undo it.
	SkipsSync   bool
	LockTimeout time.Duration
	// Cancel is closed when the caller's handle closes.
	Cancel <-chan struct{}

	submitTime time.Time
	state      atomic.Int32
	// runsAlone is set once a group that it was in has failed.
	runsAlone bool
	err       error
	done      chan struct{}
}

const (
	statePending = iota
	stateStarted
	stateAbandoned
)

// abandon reports whether the operation will never run.
func (op *Operation) abandon() bool { return op.state.CompareAndSwap(statePending, stateAbandoned) }

// start reports whether the caller still waits.
func (op *Operation) start() bool {
	return op.state.CompareAndSwap(statePending, stateStarted) || op.state.Load() == stateStarted
}

func (op *Operation) finish(err error) {
	op.err = err
	close(op.done)
}

// inbox holds the operations that the writer has not collected.
type inbox struct {
	submitted chan struct{}
	// isBlocked means that the writer waits for the write lock.
	isBlocked atomic.Bool

	mu         sync.Mutex
	operations []*Operation
}

func newInbox() *inbox { return &inbox{submitted: make(chan struct{}, 1)} }

func (in *inbox) submit(op *Operation) {
	op.submitTime, op.done = time.Now(), make(chan struct{})
	in.mu.Lock()
	in.operations = append(in.operations, op)
	in.mu.Unlock()
	wait.Signal(in.submitted)
}

// collect appends the submitted operations to pending, and removes the abandoned ones.
func (in *inbox) collect(pending []*Operation) []*Operation {
	in.mu.Lock()
	pending = append(pending, in.operations...)
	clear(in.operations)
	in.operations = in.operations[:0]
	in.mu.Unlock()
	return slices.DeleteFunc(pending, func(op *Operation) bool { return op.state.Load() == stateAbandoned })
}
