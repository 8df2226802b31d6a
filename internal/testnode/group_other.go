//go:build !unix

package testnode

import (
	"os"
	"syscall"
)

// No node starts on these systems. This file only allows tests to compile and skip.

var suspendSignal, resumeSignal os.Signal

func newGroupAttributes(int) *syscall.SysProcAttr { return nil }
