package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/delayq/delayq/bench/internal/measure"
)

// scenario is a workload and the subjects that are compared on it.
type scenario struct {
	name     string
	subjects []string
	// full is the size that the goals are defined for.
	full measure.Workload
	// quick holds the fields that the default run shrinks.
	quick size
	// extra scenarios run only under -full, or when -run matches them.
	extra bool
	// repeat is the default number of runs.
	repeat int
}

// size overrides the fields of a workload for which it is not zero.
type size struct {
	count, rate, backlog int
	min, max, duration   time.Duration
	step                 float64
}

func (s size) apply(w measure.Workload) measure.Workload {
	w.Min, w.Max = cmp.Or(s.min, w.Min), cmp.Or(s.max, w.Max)
	if w.Count > 0 {
		count := cmp.Or(s.count, w.Count)
		w.Count, w.Finished = count, w.Finished*count/w.Count
	}
	if w.Driver == measure.Recurring || w.Driver == measure.Dashboard {
		w.Duration = cmp.Or(s.duration, w.Duration)
	}
	if w.Rate > 0 {
		w.Rate, w.Duration = cmp.Or(s.rate, w.Rate), cmp.Or(s.duration, w.Duration)
		w.Backlog, w.Step = cmp.Or(s.backlog, w.Backlog), cmp.Or(s.step, w.Step)
		w.Probe = min(w.Probe, w.Duration)
	}
	return w
}

const (
	ms, sec, hour = time.Millisecond, time.Second, time.Hour
	kib, million  = 1 << 10, 1_000_000
	// brokerBody is the size of a typical job's arguments.
	brokerBody = 128
)

var (
	inProcess = []string{"memory", "afterfunc", "workqueue", "timingwheel"}
	onServers = []string{"rabbit", "plugin", "binary-ladder", "direct-plugin", "message-ttl", "asynq"}
	// filePublishers and fileConsumers run on SQLite. Each of the consumers has 64 handlers.
	filePublishers = []string{"sqlite", "goqite", "river"}
	fileConsumers  = []string{"sqlite-worker", "goqite", "river"}
	ladders        = []string{"rabbit", "binary-ladder"}
	// onNativeDelay run only on a broker that has it.
	onNativeDelay = []string{"rabbit-native", "rabbit-ttl"}
	// The plugin is excluded from scenarios that leave messages waiting, because only disabling it deletes
	// them from a user's broker.
	publishers = []string{"rabbit", "quorum", "binary-ladder"}

	smallCost  = size{count: 200_000, min: 800 * ms, max: 1200 * ms}
	shortPaced = size{duration: 3 * sec, max: 4 * sec}
)

// newCostWorkload uses delays longer than the slowest subject takes to schedule count messages, so
// that all messages wait concurrently.
func newCostWorkload(count, body, goroutines, batch int) measure.Workload {
	return measure.Workload{Driver: measure.Cost, Count: count, Min: 3 * sec, Max: 5 * sec, Body: body, Goroutines: goroutines, Batch: batch}
}

// newPublishWorkload uses delays that outlast the run, because the quorum baseline has no consumer
// either.
func newPublishWorkload(count, body, goroutines, batch int) measure.Workload {
	return measure.Workload{Driver: measure.Publish, Count: count, Min: hour, Max: 24 * hour, Body: body, Goroutines: goroutines, Batch: batch}
}

func withFixedDelay(w measure.Workload) measure.Workload {
	w.Max = w.Min
	return w
}

func newMixedWorkload(rate int) measure.Workload {
	return measure.Workload{Driver: measure.Paced, Rate: rate, Duration: 15 * sec, Min: sec, Max: 16 * sec, Body: brokerBody}
}

// newKeysWorkload uses random delays, so that a page's messages are spread over the whole key stream.
func newKeysWorkload(liveCount, finishedCount int) measure.Workload {
	w := newPublishWorkload(liveCount, brokerBody, 4, 2000)
	w.Driver, w.Finished = measure.Keys, finishedCount
	return w
}

// newReceiveWorkload has messages that are all due before the consumer starts.
func newReceiveWorkload(count, body, batch int) measure.Workload {
	return measure.Workload{Driver: measure.Cost, Count: count, Body: body, Batch: batch}
}

func newFileMixedWorkload(rate int) measure.Workload {
	return size{duration: 10 * sec, max: 4 * sec}.apply(newMixedWorkload(rate))
}

func newDepthWorkload(count, rate int) measure.Workload {
	w := newFileMixedWorkload(rate)
	w.Driver, w.Count, w.Goroutines, w.Batch = measure.Depth, count, 2, 10_000
	return w
}

// newDashboardWorkload lasts for twelve phases, half of them with an open dashboard.
func newDashboardWorkload(count int) measure.Workload {
	w := newPublishWorkload(count, brokerBody, 2, 10_000)
	w.Driver, w.Duration = measure.Dashboard, 62*sec
	return w
}

var scenarios = []scenario{
	{name: "memory/cost", subjects: append([]string{"memory-worker", "memory-mux"}, inProcess...), repeat: 3,
		full: newCostWorkload(million, 16, 1, 1), quick: smallCost},
	// The messages fall due at the same rate as in memory/cost.
	{name: "memory/cost-10m", subjects: []string{"memory"}, extra: true,
		full: size{min: 15 * sec, max: 35 * sec}.apply(newCostWorkload(10*million, 16, 1, 1))},
	{name: "memory/rest", subjects: inProcess,
		full: measure.Workload{Driver: measure.Idle, Count: million, Min: hour, Max: 2 * hour, Body: 16}},
	{name: "memory/mixed", subjects: inProcess, repeat: 3,
		full:  measure.Workload{Driver: measure.Paced, Rate: 50_000, Duration: 3 * sec, Min: 100 * ms, Max: sec, Body: 16, Backlog: million},
		quick: size{duration: sec, max: 500 * ms, backlog: 200_000}},
	{name: "memory/cancel", subjects: []string{"memory", "afterfunc", "timingwheel"}, repeat: 3,
		full:  measure.Workload{Driver: measure.Cancel, Count: million, Min: hour, Max: 2 * hour, Body: 16},
		quick: size{count: 200_000}},
	{name: "memory/fixed", subjects: inProcess, extra: true, repeat: 3, full: withFixedDelay(newCostWorkload(million, 16, 1, 1)), quick: size{count: 200_000, min: sec, max: sec}},
	{name: "memory/burst", subjects: inProcess, extra: true, repeat: 3,
		full: measure.Workload{Driver: measure.Paced, Rate: 100_000, Duration: sec, Max: 2 * sec, Burst: true, Body: 16}},
	{name: "memory/batch", subjects: inProcess, extra: true, repeat: 3, full: newCostWorkload(million, 16, 1, 100), quick: smallCost},
	{name: "memory/goroutines-8", subjects: inProcess, extra: true, repeat: 3, full: newCostWorkload(million, 16, 8, 1), quick: smallCost},
	{name: "memory/goroutines-64", subjects: inProcess, extra: true, repeat: 3, full: newCostWorkload(million, 16, 64, 1), quick: smallCost},
	{name: "memory/body-48", subjects: inProcess, extra: true, repeat: 3, full: newCostWorkload(million, 48, 1, 1), quick: smallCost},
	{name: "memory/body-1k", subjects: inProcess, extra: true, repeat: 3, full: newCostWorkload(500_000, kib, 1, 1), quick: size{count: 100_000, min: sec, max: 1200 * ms}},
	{name: "memory/body-64k", subjects: inProcess, extra: true, repeat: 3, full: newCostWorkload(10_000, 64*kib, 1, 1), quick: size{count: 2000, min: sec, max: 1200 * ms}},

	{name: "sqlite/publish-1", subjects: filePublishers, extra: true, repeat: 3, full: newPublishWorkload(3000, brokerBody, 1, 1), quick: size{count: 500}},
	{name: "sqlite/publish-64", subjects: filePublishers, repeat: 3, full: newPublishWorkload(10_000, brokerBody, 64, 1), quick: size{count: 2000}},
	{name: "sqlite/publish-batch", subjects: filePublishers, repeat: 3, full: newPublishWorkload(50_000, brokerBody, 1, 1000), quick: size{count: 10_000}},
	{name: "sqlite/worker", subjects: fileConsumers, repeat: 3, full: newReceiveWorkload(10_000, brokerBody, 1000), quick: size{count: 2000}},
	{name: "sqlite/loop", subjects: []string{"sqlite"}, extra: true, repeat: 3, full: newReceiveWorkload(3000, brokerBody, 1000), quick: size{count: 500}},
	{name: "sqlite/publish-64k", subjects: filePublishers, extra: true, repeat: 3, full: newPublishWorkload(2000, 64*kib, 1, 100), quick: size{count: 500}},
	{name: "sqlite/worker-64k", subjects: fileConsumers, extra: true, repeat: 3, full: newReceiveWorkload(2000, 64*kib, 100), quick: size{count: 500}},
	{name: "sqlite/mixed-250", subjects: fileConsumers, extra: true, full: newFileMixedWorkload(250), quick: shortPaced},
	{name: "sqlite/mixed-5000", subjects: []string{"sqlite-worker"}, full: newFileMixedWorkload(5000), quick: shortPaced},
	{name: "sqlite/depth", subjects: []string{"sqlite-worker"}, extra: true, full: newDepthWorkload(10*million, 5000), quick: size{count: 200_000, duration: 3 * sec}},
	{name: "sqlite/recurring", subjects: fileConsumers[:1], extra: true, quick: size{count: 5000, min: 3 * sec, max: 3 * sec, duration: 3 * sec},
		full: measure.Workload{Driver: measure.Recurring, Count: 100_000, Min: 20 * sec, Max: 20 * sec, Duration: 60 * sec, Body: brokerBody}},
	{name: "sqlite/cross-process", subjects: []string{"sqlite"}, extra: true, quick: size{count: 50},
		full: measure.Workload{Driver: measure.CrossProcess, Count: 200, Body: brokerBody}},
	{name: "sqlite/rest", subjects: []string{"sqlite"}, extra: true, full: measure.Workload{Driver: measure.Idle, Duration: 6 * sec, Body: brokerBody}},

	{name: "http/publish-64", subjects: []string{"sqlite-http", "sqlite-nethttp", "sqlite"}, extra: true, repeat: 3, full: newPublishWorkload(30_000, brokerBody, 64, 1), quick: size{count: 5000}},
	{name: "http/mixed-1000", subjects: []string{"sqlite-http", "sqlite-nethttp"}, extra: true, full: newFileMixedWorkload(1000), quick: shortPaced},
	{name: "http/dashboard", subjects: []string{"sqlite-worker"}, extra: true, full: newDashboardWorkload(million), quick: size{count: 50_000}},

	{name: "broker/hops", subjects: ladders,
		full: measure.Workload{Driver: measure.Hops, Count: 100_000, Min: hour, Max: 24 * hour}},
	{name: "broker/mixed-1000", subjects: onServers, full: newMixedWorkload(1000), quick: shortPaced},
	{name: "broker/mixed-4000", subjects: onServers[:4], extra: true, full: newMixedWorkload(4000), quick: shortPaced},
	{name: "broker/fixed", subjects: onServers, extra: true,
		full: size{min: 10 * sec, max: 10 * sec}.apply(newMixedWorkload(1000)), quick: size{duration: 3 * sec, min: 2 * sec, max: 2 * sec}},
	{name: "broker/keyed", subjects: onServers[:2], quick: shortPaced,
		full: measure.Workload{Driver: measure.Paced, Rate: 2000, Duration: 15 * sec, Min: sec, Max: 16 * sec, Body: brokerBody, Keyed: true}},
	{name: "broker/keys-live", subjects: []string{"rabbit"}, extra: true, full: newKeysWorkload(million, 0), quick: size{count: 20_000}},
	{name: "broker/keys-history-50k", subjects: []string{"rabbit"}, extra: true, full: newKeysWorkload(10_000, 50_000), quick: size{count: 1000}},
	{name: "broker/keys-history-5m", subjects: []string{"rabbit"}, extra: true, full: newKeysWorkload(10_000, 5*million), quick: size{count: 1000}},
	{name: "broker/burst", subjects: slices.Concat(onServers[:4], onNativeDelay), extra: true, quick: size{duration: 2 * sec, max: 4 * sec},
		full: measure.Workload{Driver: measure.Paced, Rate: 5000, Duration: 6 * sec, Max: 12 * sec, Burst: true, Body: brokerBody}},
	{name: "broker/backlog", subjects: []string{"rabbit"}, extra: true, quick: size{backlog: 50_000},
		full: measure.Workload{Driver: measure.Paced, Rate: 10, Duration: 2 * sec, Min: 2 * sec, Max: 2 * sec, Body: brokerBody, Backlog: 500_000, PollStats: true}},
	{name: "broker/worker", subjects: []string{"rabbit", "rabbit-worker", "quorum"}, extra: true, repeat: 3, quick: size{count: 20_000},
		full: measure.Workload{Driver: measure.Cost, Count: 50_000, Body: brokerBody, Goroutines: 4, Batch: 250}},
	{name: "broker/publish-batch", subjects: publishers, repeat: 3, full: newPublishWorkload(60_000, brokerBody, 1, 1000), quick: size{count: 10_000}},
	{name: "broker/publish-64", subjects: publishers, extra: true, repeat: 3, full: newPublishWorkload(30_000, brokerBody, 64, 1), quick: size{count: 10_000}},
	{name: "broker/publish-fixed-batch", subjects: publishers, extra: true, repeat: 3, full: withFixedDelay(newPublishWorkload(60_000, brokerBody, 1, 1000)), quick: size{count: 10_000}},
	{name: "broker/publish-fixed-64", subjects: publishers, extra: true, repeat: 3, full: withFixedDelay(newPublishWorkload(30_000, brokerBody, 64, 1)), quick: size{count: 10_000}},
	{name: "broker/publish-8", subjects: publishers, extra: true, repeat: 3, full: newPublishWorkload(10_000, brokerBody, 8, 1), quick: size{count: 2000}},
	{name: "broker/publish-1", subjects: publishers, extra: true, repeat: 3, full: newPublishWorkload(2000, brokerBody, 1, 1), quick: size{count: 500}},
	{name: "broker/body-16", subjects: publishers, extra: true, repeat: 3, full: newPublishWorkload(60_000, 16, 1, 1000), quick: size{count: 10_000}},
	{name: "broker/body-1k", subjects: publishers, extra: true, repeat: 3, full: newPublishWorkload(40_000, kib, 1, 1000), quick: size{count: 10_000}},
	{name: "broker/body-64k", subjects: publishers, extra: true, repeat: 3, full: newPublishWorkload(4000, 64*kib, 1, 100), quick: size{count: 1000}},
	// These are last, because they overload the broker. A probe outlasts the longest delay, so it reaches a steady state.
	{name: "broker/max-rate-fixed", subjects: ladders, extra: true,
		full:  measure.Workload{Driver: measure.MaxRate, Rate: 6000, Duration: 60 * sec, Probe: 20 * sec, Step: 1.11, Min: 10 * sec, Max: 10 * sec, Body: brokerBody},
		quick: size{duration: 6 * sec, min: 3 * sec, max: 3 * sec, step: 1.5}},
	{name: "broker/max-rate", subjects: slices.Concat(ladders, onNativeDelay),
		full:  measure.Workload{Driver: measure.MaxRate, Rate: 6000, Duration: 60 * sec, Probe: 20 * sec, Step: 1.11, Min: sec, Max: 16 * sec, Body: brokerBody},
		quick: size{duration: 5 * sec, max: 3 * sec, step: 1.5}},
}
