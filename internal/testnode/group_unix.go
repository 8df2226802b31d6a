//go:build unix

package testnode

import (
	"os"
	"syscall"
)

var suspendSignal, resumeSignal os.Signal = syscall.SIGSTOP, syscall.SIGCONT

// newGroupAttributes returns attributes that put a process in the group of leader, or in a new
// group if leader is 0.
func newGroupAttributes(leader int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: leader}
}
