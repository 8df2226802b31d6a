// Package measure runs workloads on a subject and records its metrics.
package measure

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/delayq/delayq/bench/internal/subject"
)

// Driver names a way to measure.
type Driver string

// The drivers.
const (
	Paced        Driver = "paced"         // lateness under load on a send schedule
	MaxRate      Driver = "max-rate"      // the highest paced rate that is sustained
	Cost         Driver = "cost"          // CPU to schedule Count messages, then receive them
	Publish      Driver = "publish"       // how fast Count messages are confirmed
	Cancel       Driver = "cancel"        // CPU to schedule Count keys, then cancel them
	Idle         Driver = "rest"          // heap and CPU while Count messages wait
	Hops         Driver = "hops"          // waiting queues passed, over Count delays
	Keys         Driver = "keys"          // start-up and reads of a new handle, with Count live keys
	Depth        Driver = "depth"         // Keys, and then Paced in front of those keys
	CrossProcess Driver = "cross-process" // latency of Count messages that another process schedules
	Recurring    Driver = "recurring"     // lateness of Count schedules that are spread over Duration
	Dashboard    Driver = "dashboard"     // requests to delayq serve with Count waiting keys, and their cost to deliveries

	// sendTimes is the part of CrossProcess that runs in a new process.
	sendTimes Driver = "send-times"
	// newHandle is the part of Keys that runs in a new process.
	newHandle Driver = "new-handle"
)

// Workload describes a measurement. Each driver reads the fields that concern it.
type Workload struct {
	Driver Driver `json:"driver"`
	// Delays are uniform from Min to Max.
	Min  time.Duration `json:"min_delay_ns"`
	Max  time.Duration `json:"max_delay_ns"`
	Body int           `json:"body_bytes"` // 8 or more: it starts with a serial number

	// Count messages are scheduled as fast as Goroutines can, Batch to a call.
	Count      int `json:"count,omitzero"`
	Goroutines int `json:"goroutines,omitzero"`
	Batch      int `json:"batch,omitzero"`
	// Finished keyed operations follow the Count live keys.
	Finished int `json:"finished,omitzero"`

	// Rate messages a second are offered for Duration. MaxRate starts from Rate.
	Rate     int           `json:"rate,omitzero"`
	Duration time.Duration `json:"duration_ns,omitzero"`
	// Burst makes every message due Max after the start.
	Burst bool `json:"burst,omitzero"`
	// Keyed assigns every message a key, and cancels every second one.
	Keyed bool `json:"keyed,omitzero"`
	// Backlog messages wait for an hour behind the timed ones.
	Backlog   int  `json:"backlog,omitzero"`
	PollStats bool `json:"poll_stats,omitzero"`

	// Probe is the duration of MaxRate's probe runs. Probing ends when a passing rate and a failing rate
	// are within a factor of Step.
	Probe time.Duration `json:"probe_ns,omitzero"`
	Step  float64       `json:"step,omitzero"`
}

// String describes the workload in a line.
func (w Workload) String() string {
	var parts []string
	add := func(when bool, format string, args ...any) {
		if when {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	comma := func(n int) string { return humanize.Comma(int64(n)) }
	hasKeys := w.Driver == Keys || w.Driver == Depth || w.Driver == Dashboard
	add(w.Count > 0 && !hasKeys && w.Driver != Recurring, "%s messages", comma(w.Count))
	add(w.Driver == Recurring, "%s schedules spread over %v", comma(w.Count), w.Duration)
	add(hasKeys, "%s live keys", comma(w.Count))
	add(w.Finished > 0, "%s finished operations", comma(w.Finished))
	add(w.Driver == Idle && w.Duration > 0, "idle for %v", w.Duration)
	add(w.Driver == Paced || w.Driver == Depth, "%s/s for %v", comma(w.Rate), w.Duration)
	add(w.Driver == Dashboard, "deliveries for %v", w.Duration)
	add(w.Driver == MaxRate, "p99 under %v for %v", maxP99Lateness, w.Duration)
	add(w.Burst, "all due %v after the start", w.Max)
	add(!w.Burst && w.Min == w.Max, "delay %v", w.Max)
	add(!w.Burst && w.Min != w.Max, "delays %v to %v", w.Min, w.Max)
	add(w.Body > 0, "%s bodies", humanize.IBytes(uint64(w.Body)))
	add(w.Goroutines > 1, "%d goroutines", w.Goroutines)
	add(w.Batch > 1, "batches of %d", w.Batch)
	add(w.Keyed, "keyed, half cancelled")
	add(w.Backlog > 0, "%s more waiting", comma(w.Backlog))
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(strings.Join(parts, ", "))
}

// Metric is the name of a measured value, with its unit.
type Metric string

// The metrics. Times in ns and bytes are for one message.
const (
	P50           Metric = "p50 ms"
	P99           Metric = "p99 ms"
	MaxLateness   Metric = "max ms"
	Early         Metric = "early"
	Lost          Metric = "lost"
	Duplicate     Metric = "duplicate"
	OutOfOrder    Metric = "out of order"
	Uncancelled   Metric = "despite cancel"
	Confirm       Metric = "confirm p99 ms"
	StatsEmpty    Metric = "empty Stats ms"
	StatsBacklog  Metric = "deep Stats ms"
	SustainedRate Metric = "held msg/s"
	PublishRate   Metric = "confirmed msg/s"
	ReceiveRate   Metric = "acked msg/s"
	ScheduleNs    Metric = "schedule ns"
	ReceiveCPU    Metric = "receive CPU ns"
	CPU           Metric = "CPU ns"
	ServerCPU     Metric = "server CPU ns"
	Overhead      Metric = "bytes over body"
	IdleCPU       Metric = "idle CPU %"
	MeanHops      Metric = "hops"
	LoadTime      Metric = "load s"
	StartupTime   Metric = "start-up ms"
	StartupMemory Metric = "start-up peak MiB"
	LiveHeap      Metric = "live heap MiB"
	Resident      Metric = "resident MiB"
	GetP50        Metric = "GetMessage p50 ms"
	GetP99        Metric = "GetMessage p99 ms"
	FirstPage     Metric = "first page ms"
	StreamDisk    Metric = "key stream MiB"
	SlowestPage   Metric = "slowest request ms"
	ListPage      Metric = "list ms"
	SearchPage    Metric = "search ms"
	SummaryPage   Metric = "summary ms"
	MessagePage   Metric = "one message ms"
	DashboardRate Metric = "acked msg/s with dashboard"
	DashboardCPU  Metric = "dashboard CPU %"
)

// Metrics is the order in which to show them.
var Metrics = []Metric{
	SustainedRate, P50, P99, MaxLateness, Early, Lost, Duplicate, OutOfOrder, Uncancelled, Confirm, StatsEmpty, StatsBacklog,
	PublishRate, ReceiveRate, ScheduleNs, ReceiveCPU, CPU, ServerCPU, Overhead, IdleCPU, MeanHops,
	LoadTime, StartupTime, StartupMemory, LiveHeap, Resident, GetP50, GetP99, FirstPage, StreamDisk,
	SlowestPage, ListPage, SearchPage, SummaryPage, MessagePage, DashboardRate, DashboardCPU,
}

// Point is a lateness in ms at a quantile or an offered rate.
type Point struct {
	X  float64 `json:"x"`
	Ms float64 `json:"ms"`
}

// Sample is the outcome of one run.
type Sample struct {
	Values    map[Metric]float64 `json:"values"`
	Quantiles []Point            `json:"lateness_by_quantile,omitempty"`
	Rates     []Point            `json:"p99_by_rate,omitempty"`
}

// Server is where a subject runs. PID and DataDirectory are zero unless the benchmark started it.
type Server struct {
	Addr          string
	PID           int
	DataDirectory string
}

// Job is one workload for one subject.
type Job struct {
	Workload
	Subject string
	Server  Server
	// Seed determines the delays, which are then the same for every subject.
	Seed uint64
	// RunInChild runs another job in a new process. The Keys, Depth and CrossProcess drivers require it.
	RunInChild func(context.Context, Job) (Sample, error) `json:"-"`
}

// Run measures the job. It should run in a dedicated process, because it counts the CPU time and heap
// of the whole process.
func (j Job) Run(ctx context.Context) (Sample, error) {
	switch j.Driver {
	case Paced:
		return j.runOnSubject(ctx, j.measurePaced)
	case MaxRate:
		return j.measureMaxRate(ctx)
	case Cost:
		return j.runOnSubject(ctx, j.measureCost)
	case Publish:
		return j.runOnSubject(ctx, j.measurePublish)
	case Cancel:
		return j.runOnSubject(ctx, j.measureCancel)
	case Idle:
		return j.runOnSubject(ctx, j.measureIdle)
	case Hops:
		return j.measureHops()
	case Keys:
		return j.runOnSubject(ctx, j.measureKeys)
	case Depth:
		return j.runOnSubject(ctx, j.measureDepth)
	case CrossProcess:
		return j.runOnSubject(ctx, j.measureCrossProcess)
	case Recurring:
		return j.runOnSubject(ctx, j.measureRecurring)
	case Dashboard:
		return j.runOnSubject(ctx, j.measureDashboard)
	case sendTimes:
		return j.runOnSubject(ctx, j.sendCurrentTimes)
	case newHandle:
		return j.measureNewHandle(ctx)
	}
	return Sample{}, fmt.Errorf("unknown driver %q", j.Driver)
}

// runOnSubject runs a driver on a new subject, and then removes the subject.
func (j Job) runOnSubject(ctx context.Context, drive func(context.Context, subject.Subject) (Sample, error)) (Sample, error) {
	s, err := subject.Kinds[j.Subject].Open(ctx, j.Server.Addr)
	if err != nil {
		return Sample{}, err
	}
	sample, err := drive(ctx, s)
	return sample, errors.Join(err, s.Close())
}
