package measure

import (
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// usage is a snapshot of the clock, and of the CPU time of this process and of the server.
type usage struct {
	at             time.Time
	client, server time.Duration
}

func (j Job) readUsage() usage {
	var u usage
	// A crashed server fails the run elsewhere, so an error here only omits the metric.
	if times, err := (&process.Process{Pid: int32(j.Server.PID)}).Times(); j.Server.PID != 0 && err == nil {
		u.server = time.Duration((times.User + times.System) * float64(time.Second))
	}
	// getrusage counts in microseconds, where the process table has 10 ms ticks.
	var client syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &client) // fails only on a bad argument
	u.client = time.Duration(client.Utime.Nano() + client.Stime.Nano())
	u.at = time.Now()
	return u
}

// computeCPUPerMessage returns the CPU time between since and u, divided by count.
func (u usage) computeCPUPerMessage(since usage, count int) map[Metric]float64 {
	values := map[Metric]float64{CPU: nanosPerMessage(u.client-since.client, count)}
	if u.server > 0 && since.server > 0 {
		values[ServerCPU] = nanosPerMessage(u.server-since.server, count)
	}
	return values
}

func nanosPerMessage(total time.Duration, count int) float64 { return float64(total) / float64(count) }

func toMillis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// readResidentBytes includes the memory that SQLite maps outside the Go heap.
func readResidentBytes() (float64, error) {
	info, err := (&process.Process{Pid: int32(os.Getpid())}).MemoryInfo()
	if err != nil {
		return 0, err
	}
	return float64(info.RSS), nil
}

// measureLiveHeap also releases free memory to the OS, so that the runtime has no background work.
func measureLiveHeap() float64 {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
