//go:build !linux

package database

// fileMonitor can never be armed on this system, so the writer always polls.
type fileMonitor struct{ modified chan struct{} }

func (*fileMonitor) arm(string) bool { return false }

func (*fileMonitor) close() {}
