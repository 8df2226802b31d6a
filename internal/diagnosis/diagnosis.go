// Package diagnosis is the result type of doctor's checks, and the checks that apply to every backend.
package diagnosis

import (
	"fmt"
	"time"

	"github.com/delayq/delayq"
)

// Status is the outcome of a check.
type Status string

// The outcomes of a check.
const (
	Passed  Status = "ok"
	Skipped Status = "skip"
	Warned  Status = "warn" // safe, but with a cost
	Failed  Status = "fail"
)

// CheckResult is the result of one check. A failure has a Fix, and a warning may have one.
type CheckResult struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitzero"`
}

// overdueThreshold is the lateness above which doctor warns. It allows for the run time of a handler,
// because a keyed message that another process has leased counts as ready.
const overdueThreshold = 10 * time.Second

const consumersCheck, overdueCheck = "consumers", "overdue"

// EvaluateBacklog checks the consumers and the overdue messages. location names the part of a
// URL that selects where the queue is stored, such as "vhost".
func EvaluateBacklog(stats delayq.Stats, now time.Time, location string) []CheckResult {
	return []CheckResult{evaluateConsumers(stats, location), evaluateOverdue(stats, now)}
}

// SkipBacklog returns the checks of EvaluateBacklog as skipped, with the formatted reason.
func SkipBacklog(format string, args ...any) []CheckResult {
	detail := fmt.Sprintf(format, args...)
	return []CheckResult{{Check: consumersCheck, Status: Skipped, Detail: detail}, {Check: overdueCheck, Status: Skipped, Detail: detail}}
}

func evaluateConsumers(stats delayq.Stats, location string) CheckResult {
	if stats.Consumers == 0 {
		return CheckResult{
			Check: consumersCheck, Status: Warned, Detail: "no consumer is connected, so no message is delivered",
			Fix: "start a worker, and check that its URL has the same " + location + " and queue=",
		}
	}
	return CheckResult{Check: consumersCheck, Status: Passed, Detail: fmt.Sprintf("%d connected", stats.Consumers)}
}

func evaluateOverdue(stats delayq.Stats, now time.Time) CheckResult {
	result := CheckResult{Check: overdueCheck, Status: Passed, Detail: "no message is overdue"}
	if stats.Ready == 0 {
		return result
	}
	if stats.OldestOverdue.IsZero() {
		result.Detail = fmt.Sprintf("%d ready, with unknown due times; 'delayq stats --watch' shows whether the count rises", stats.Ready)
		return result
	}
	lateness := now.Sub(stats.OldestOverdue)
	result.Detail = fmt.Sprintf("%d ready, and the oldest was due %v ago", stats.Ready, lateness.Round(time.Second))
	if lateness > overdueThreshold {
		result.Status, result.Fix = Warned, "look for slow or blocked handlers, and raise the workers' concurrency or add workers"
		if stats.Consumers == 0 {
			result.Fix = "start a worker"
		}
	}
	return result
}
