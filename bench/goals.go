package main

import (
	"github.com/delayq/delayq/bench/internal/measure"
	"github.com/delayq/delayq/bench/internal/report"
	"github.com/delayq/delayq/internal/amqp/topology"
)

// goals are the performance targets for delayq with default settings.
var goals = []report.Goal{
	newMinRatioGoal(3, "memory/cost", measure.CPU, "afterfunc", "memory"),
	newMinRatioGoal(3, "memory/body-48", measure.CPU, "afterfunc", "memory"),
	newMaxRatioGoal(1.2, "memory/body-1k", measure.CPU, "memory", "afterfunc"),
	newMaxRatioGoal(1.2, "memory/body-64k", measure.CPU, "memory", "afterfunc"),
	newMinRatioGoal(2, "memory/goroutines-8", measure.ScheduleNs, "afterfunc", "memory"),
	newMinRatioGoal(2, "memory/goroutines-64", measure.ScheduleNs, "afterfunc", "memory"),
	newMinRatioGoal(3, "memory/cost", measure.CPU, "workqueue", "memory"),
	newMinRatioGoal(2, "memory/cost", measure.ScheduleNs, "afterfunc", "memory"),
	newMinRatioGoal(2, "memory/cost", measure.ScheduleNs, "workqueue", "memory"),
	newMaxRatioGoal(1.25, "memory/cost", measure.ReceiveCPU, "memory-worker", "memory"),
	newMaxRatioGoal(1.3, "memory/cost", measure.ReceiveCPU, "memory-mux", "memory"),
	{Measured: newMetricRef("memory/cost-10m", measure.CPU, "memory"), Baseline: newMetricRef("memory/cost", measure.CPU, "memory"), Bound: 1.5},
	newLimitGoal(72, "memory/rest", measure.Overhead, "memory"),
	// The bound allows for the CPU time of the Go runtime and of the measurement.
	newLimitGoal(0.1, "memory/rest", measure.IdleCPU, "memory"),
	newMaxRatioGoal(1, "memory/mixed", measure.P99, "memory", "afterfunc"),
	newMinRatioGoal(2, "memory/cancel", measure.CPU, "afterfunc", "memory"),

	newMinRatioGoal(1, "sqlite/publish-1", measure.PublishRate, "sqlite", "goqite"),
	newMinRatioGoal(1, "sqlite/publish-1", measure.PublishRate, "sqlite", "river"),
	newMinRatioGoal(10, "sqlite/publish-64", measure.PublishRate, "sqlite", "goqite"),
	newMinRatioGoal(10, "sqlite/publish-64", measure.PublishRate, "sqlite", "river"),
	newMinRatioGoal(3, "sqlite/publish-batch", measure.PublishRate, "sqlite", "goqite"),
	newMinRatioGoal(3, "sqlite/publish-batch", measure.PublishRate, "sqlite", "river"),
	newMinRatioGoal(20, "sqlite/worker", measure.ReceiveRate, "sqlite-worker", "goqite"),
	newMinRatioGoal(20, "sqlite/worker", measure.ReceiveRate, "sqlite-worker", "river"),
	newLimitGoal(5, "sqlite/mixed-5000", measure.P99, "sqlite-worker"),
	newLimitGoal(0, "sqlite/mixed-5000", measure.Early, "sqlite-worker"),
	newLimitGoal(0, "sqlite/mixed-5000", measure.Lost, "sqlite-worker"),
	newLimitGoal(5, "sqlite/depth", measure.P99, "sqlite-worker"),
	newLimitGoal(50, "sqlite/depth", measure.StartupTime, "sqlite-worker"),
	newLimitGoal(50, "sqlite/depth", measure.StatsBacklog, "sqlite-worker"),
	newLimitGoal(50, "sqlite/depth", measure.GetP99, "sqlite-worker"),
	newLimitGoal(50, "sqlite/depth", measure.FirstPage, "sqlite-worker"),
	newLimitGoal(100, "sqlite/depth", measure.Resident, "sqlite-worker"),
	newLimitGoal(1000, "sqlite/recurring", measure.P99, "sqlite-worker"),
	newLimitGoal(0, "sqlite/recurring", measure.Early, "sqlite-worker"),
	newLimitGoal(0, "sqlite/recurring", measure.Lost, "sqlite-worker"),
	newLimitGoal(25, "sqlite/cross-process", measure.MaxLateness, "sqlite"),
	newLimitGoal(0.5, "sqlite/rest", measure.IdleCPU, "sqlite"),

	newMinRatioGoal(0.5, "http/publish-64", measure.PublishRate, "sqlite-http", "sqlite"),
	newLimitGoal(10, "http/mixed-1000", measure.P99, "sqlite-http"),
	newLimitGoal(0, "http/mixed-1000", measure.Early, "sqlite-http"),
	newLimitGoal(0, "http/mixed-1000", measure.Lost, "sqlite-http"),
	newLimitGoal(200, "http/dashboard", measure.SlowestPage, "sqlite-worker"),
	{
		Measured: newMetricRef("http/dashboard", measure.DashboardRate, "sqlite-worker"),
		Baseline: newMetricRef("http/dashboard", measure.ReceiveRate, "sqlite-worker"), AtLeast: true, Bound: 0.95,
	},

	newMaxRatioGoal(0.5, "broker/hops", measure.MeanHops, "rabbit", "binary-ladder"),
	newLimitGoal(5, "broker/mixed-1000", measure.P99, "rabbit"),
	newLimitGoal(0, "broker/mixed-1000", measure.Early, "rabbit"),
	newLimitGoal(0, "broker/mixed-1000", measure.Lost, "rabbit"),
	newLimitGoal(0, "broker/mixed-1000", measure.OutOfOrder, "rabbit"),
	newMinRatioGoal(100, "broker/mixed-4000", measure.P99, "binary-ladder", "rabbit"),
	newMinRatioGoal(10, "broker/mixed-4000", measure.P99, "direct-plugin", "rabbit"),
	newMinRatioGoal(10, "broker/mixed-4000", measure.P99, "direct-plugin", "plugin"),
	newLimitGoal(10, "broker/keyed", measure.P99, "rabbit"),
	newLimitGoal(0, "broker/keyed", measure.Lost, "rabbit"),
	newLimitGoal(0, "broker/keyed", measure.Uncancelled, "rabbit"),
	newLimitGoal(5, "broker/keys-live", measure.GetP99, "rabbit"),
	newLimitGoal(50, "broker/keys-live", measure.FirstPage, "rabbit"),
	newLimitGoal(3000, "broker/keys-live", measure.StartupTime, "rabbit"),
	newLimitGoal(150, "broker/keys-live", measure.StartupMemory, "rabbit"),
	newHistoryGoal(measure.StartupTime),
	newHistoryGoal(measure.StartupMemory),
	newLimitGoal(float64(topology.KeyRetentionBytes>>20), "broker/keys-history-5m", measure.StreamDisk, "rabbit"),
	newMinRatioGoal(2, "broker/burst", measure.MaxLateness, "binary-ladder", "rabbit"),
	newLimitGoal(5, "broker/backlog", measure.MaxLateness, "rabbit"),
	{Measured: newMetricRef("broker/backlog", measure.StatsBacklog, "rabbit"), Baseline: newMetricRef("broker/backlog", measure.StatsEmpty, "rabbit"), Bound: 2},
	newMaxRatioGoal(1.25, "broker/worker", measure.ReceiveCPU, "rabbit-worker", "rabbit"),
	newMinRatioGoal(0.85, "broker/publish-batch", measure.PublishRate, "rabbit", "quorum"),
	newMinRatioGoal(0.85, "broker/publish-64", measure.PublishRate, "rabbit", "quorum"),
	newMinRatioGoal(0.85, "broker/publish-fixed-batch", measure.PublishRate, "rabbit", "quorum"),
	newMinRatioGoal(0.85, "broker/publish-fixed-64", measure.PublishRate, "rabbit", "quorum"),
	newMinRatioGoal(2, "broker/max-rate", measure.SustainedRate, "rabbit", "binary-ladder"),
	newMinRatioGoal(3, "broker/max-rate-fixed", measure.SustainedRate, "rabbit", "binary-ladder"),
	newMinRatioGoal(2, "broker/max-rate", measure.SustainedRate, "rabbit-native", "rabbit-ttl"),
	newMaxRatioGoal(1, "broker/burst", measure.MaxLateness, "rabbit-native", "direct-plugin"),
}

func newMetricRef(scenario string, metric measure.Metric, subject string) report.MetricRef {
	return report.MetricRef{Scenario: scenario, Subject: subject, Metric: metric}
}

func newLimitGoal(bound float64, scenario string, metric measure.Metric, subject string) report.Goal {
	return report.Goal{Measured: newMetricRef(scenario, metric, subject), Bound: bound}
}

func newMaxRatioGoal(bound float64, scenario string, metric measure.Metric, subject, baseline string) report.Goal {
	g := newLimitGoal(bound, scenario, metric, subject)
	g.Baseline = newMetricRef(scenario, metric, baseline)
	return g
}

func newMinRatioGoal(bound float64, scenario string, metric measure.Metric, subject, baseline string) report.Goal {
	g := newMaxRatioGoal(bound, scenario, metric, subject, baseline)
	g.AtLeast = true
	return g
}

// newHistoryGoal bounds the growth of metric with the number of finished operations.
func newHistoryGoal(metric measure.Metric) report.Goal {
	g := newLimitGoal(1.5, "broker/keys-history-5m", metric, "rabbit")
	g.Baseline = newMetricRef("broker/keys-history-50k", metric, "rabbit")
	return g
}

// isRequiredByGoal reports whether any goal needs a metric of subject in scenario.
func isRequiredByGoal(scenario, subject string) bool {
	for _, g := range goals {
		if g.Measured == newMetricRef(scenario, g.Measured.Metric, subject) || g.Baseline == newMetricRef(scenario, g.Baseline.Metric, subject) {
			return true
		}
	}
	return false
}
