package database

import (
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/delayq/delayq/internal/wait"
)

// fileMonitor reports writes to a file through inotify, which does not open the file. The zero
// value is ready to use, by one goroutine.
type fileMonitor struct {
	// modified is nil, and descriptor is invalid, until arm has created events.
	modified   chan struct{}
	descriptor int
	events     *os.File
	reader     sync.WaitGroup
}

// arm reports whether the next write to path, by any process, will signal m.modified.
func (m *fileMonitor) arm(path string) bool {
	if m.events == nil && !m.start() {
		return false
	}
	_, err := syscall.InotifyAddWatch(m.descriptor, path, syscall.IN_MODIFY|syscall.IN_ONESHOT)
	return err == nil
}

func (m *fileMonitor) start() bool {
	// Time has no monotonic reading in a testing/synctest bubble, whose clock a blocked read would stop.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal ignores that reading
		return false
	}
	descriptor, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	if err != nil {
		return false
	}
	m.descriptor, m.events, m.modified = descriptor, os.NewFile(uintptr(descriptor), "inotify"), make(chan struct{}, 1)
	m.reader.Go(func() {
		for buffer := make([]byte, 16*syscall.SizeofInotifyEvent); ; wait.Signal(m.modified) {
			if _, err := m.events.Read(buffer); err != nil {
				return
			}
		}
	})
	return true
}

func (m *fileMonitor) close() {
	if m.events != nil {
		_ = m.events.Close() // nothing was written to it
		m.reader.Wait()
	}
}
