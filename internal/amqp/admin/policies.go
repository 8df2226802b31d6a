package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/management"
)

// minExpires is the lowest expires value that is safe with open handles, which renew their queues
// every 30 s.
const minExpires = 40 * time.Second

const fixManagement = "check the management URL, and that the rabbitmq_management plugin is enabled"

var skippedWithoutManagement = CheckResult{Status: Skipped, Detail: "not checked: AMQP cannot read them; set --management-url or DELAYQ_MANAGEMENT_URL"}

// checkPolicies evaluates the full topology and the existing queues of topology 1.
func (d *doctor) checkPolicies(ctx context.Context) []CheckResult {
	if d.management == nil {
		return []CheckResult{skippedWithoutManagement}
	}
	policies, err := d.management.ListPolicies(ctx)
	if err != nil {
		return []CheckResult{newFailedResult(err, fixManagement)}
	}
	existing, err := d.management.ListQueues(ctx)
	if err != nil {
		return []CheckResult{newFailedResult(err, fixManagement)}
	}
	t := d.getFullTopology()
	for _, queue := range getSpecTopology(d.Legacy).Queues {
		if _, exists := existing[queue.Name]; exists {
			t.Queues = append(t.Queues, queue)
		}
	}
	return evaluatePolicies(policies, t)
}

// policyTarget holds the properties of an exchange or queue that determine a policy's effect.
type policyTarget struct {
	name, objectType string
	args             amqp.Table
}

func listPolicyTargets(t transport.Topology) (targets []policyTarget) {
	for _, exchange := range t.Exchanges {
		targets = append(targets, policyTarget{exchange.Name, management.Exchanges, exchange.Args})
	}
	for _, queue := range t.Queues {
		// A classic queue, like a bridge's oversize queue, holds only redundant copies, and the probe queue no message.
		if kind := topology.ParseKind(queue.Name); kind == "bridge-oversize" || kind == topology.DelayProbeKind {
			continue
		}
		switch queue.Args["x-queue-type"] {
		case "quorum":
			targets = append(targets, policyTarget{queue.Name, management.QuorumQueues, queue.Args})
		case "stream":
			targets = append(targets, policyTarget{queue.Name, management.Streams, queue.Args})
		}
	}
	return targets
}

// evaluatePolicies returns one result for each distinct effect of a policy key.
func evaluatePolicies(policies []management.Policy, t transport.Topology) (results []CheckResult) {
	reported := map[string]bool{}
	for _, target := range listPolicyTargets(t) {
		selected, err := management.SelectPolicies(policies, target.name, target.objectType)
		if err != nil {
			return []CheckResult{newFailedResult(err, "simplify the pattern, or verify that it does not match "+topology.NamePrefix+".*")}
		}
		overflow := getEffectiveOverflow(selected, target)
		for _, policy := range selected {
			for _, key := range slices.Sorted(maps.Keys(policy.Definition)) {
				value := policy.Definition[key]
				status, effect := target.evaluateKey(key, value, overflow)
				identity := policy.String() + key + effect
				if status == Passed || reported[identity] {
					continue
				}
				reported[identity] = true
				if number, ok := value.(float64); ok {
					value = strconv.FormatFloat(number, 'f', -1, 64)
				}
				f := CheckResult{Status: status, Detail: fmt.Sprintf("%v sets %s=%v on objects such as %q: %s", policy, key, value, target.name, effect)}
				if status == Failed {
					f.Fix = fmt.Sprintf("remove %s from %v, or exclude delayq's objects by changing its pattern to %s",
						key, policy, quoteForShell(`^(?!`+topology.NamePrefix+`\.).*(?:`+policy.Pattern+`)`))
				}
				results = append(results, f)
			}
		}
	}
	if len(results) == 0 {
		return []CheckResult{newPassedResult("no policy or operator policy affects the queue's messages")}
	}
	return results
}

// getEffectiveOverflow prefers an operator policy to a policy, and a policy to the queue's argument.
func getEffectiveOverflow(selected []management.Policy, target policyTarget) string {
	byKind := map[bool]string{}
	for _, policy := range selected {
		if mode, ok := policy.Definition["overflow"].(string); ok && (byKind[policy.IsOperator] == "" || mode != rejectPublish) {
			byKind[policy.IsOperator] = mode
		}
	}
	declared, _ := target.args["x-overflow"].(string)
	return cmp.Or(byKind[true], byKind[false], declared)
}

const rejectPublish = "reject-publish"

func hasDeadLetterWorker(args amqp.Table) bool {
	return args["x-dead-letter-strategy"] == "at-least-once"
}

// evaluateKey returns the effect of one policy key on the target.
func (t policyTarget) evaluateKey(key string, value any, overflow string) (Status, string) {
	switch t.objectType {
	case management.Exchanges:
		if key == "alternate-exchange" && t.args[key] == nil {
			return Failed, "a message whose queue is missing is confirmed and routed there instead of being returned"
		}
	case management.Streams:
		return t.evaluateStreamKey(key, value)
	case management.QuorumQueues:
		return t.evaluateQuorumKey(key, value, overflow)
	}
	return Passed, ""
}

// evaluateStreamKey fails a retention that is shorter than the stream's own, which a policy overrides. The
// key stream and the control stream are retained by size, the key stream of format 1 by age, and the
// overflow stream indefinitely.
func (t policyTarget) evaluateStreamKey(key string, value any) (Status, string) {
	const dataLoss = "the broker deletes key records and unrestored messages from the streams"
	number, _ := value.(float64)
	maxBytes, hasMaxBytes := t.args["x-max-length-bytes"].(int64)
	switch key {
	case "max-length-bytes":
		if !hasMaxBytes || number < float64(maxBytes) {
			return Failed, dataLoss
		}
	case "max-age":
		retention, hasMaxAge := parseMaxAge(t.args["x-max-age"])
		if maxAge, _ := parseMaxAge(value); !hasMaxAge || maxAge < retention {
			return Failed, dataLoss
		}
	case "stream-max-segment-size-bytes":
		// Compaction copies the records that are older than half of the retention.
		if hasMaxBytes && topology.ParseKind(t.name) == "keys" && number > float64(maxBytes/4) {
			return Failed, "the broker deletes whole segments, so it can delete key records before compaction has copied them"
		}
	}
	return Passed, ""
}

func (t policyTarget) evaluateQuorumKey(key string, value any, overflow string) (Status, string) {
	number, _ := value.(float64)
	switch key {
	case "overflow":
		if value != rejectPublish && value == overflow {
			return Failed, "it disables at-least-once dead-lettering, and a full queue drops confirmed messages"
		}
	case "expires":
		if number < float64(minExpires.Milliseconds()) {
			return Failed, "the broker can delete queues with their messages even while a handle is open"
		}
		return Failed, "the broker deletes queues with their messages if no handle is open for that many milliseconds"
	case "max-length", "max-length-bytes":
		if overflow != rejectPublish {
			return Failed, "a full queue drops confirmed messages, because its overflow mode is not reject-publish"
		}
		return Warned, "a full queue refuses new messages, and delays those that fall due; waiting messages fill the ready queue on RabbitMQ 4.4, unless the URL has native_delay=false"
	case "message-ttl", "delivery-limit":
		switch {
		case number < 0: // no limit
		case !hasDeadLetterWorker(t.args):
			return Failed, "this queue has no dead-letter exchange, so the broker drops confirmed messages"
		default:
			return Warned, "no message is lost, but the broker moves messages early, which adds load and makes the overflow stream grow"
		}
	case "dead-letter-routing-key":
		if hasDeadLetterWorker(t.args) && t.args["x-"+key] == nil {
			return Warned, "messages skip TTL queues and are republished or duplicated, which adds load"
		}
	case "consumer-timeout":
		return Warned, "a delivery that stays unsettled for that many milliseconds is redelivered, whatever ack_timeout is"
	}
	return Passed, ""
}

var (
	maxAgePattern = regexp.MustCompile(`^(\d+)([YMDhms])$`)
	maxAgeSeconds = map[string]float64{"Y": 365 * 86400, "M": 30 * 86400, "D": 86400, "h": 3600, "m": 60, "s": 1}
)

// parseMaxAge converts a retention such as 14D.
func parseMaxAge(value any) (seconds float64, ok bool) {
	match := maxAgePattern.FindStringSubmatch(fmt.Sprint(value))
	if match == nil {
		return 0, false
	}
	amount, err := strconv.ParseFloat(match[1], 64)
	return amount * maxAgeSeconds[match[2]], err == nil
}

func (d *doctor) checkLimits(ctx context.Context) CheckResult {
	if d.management == nil {
		return skippedWithoutManagement
	}
	limits, err := d.management.ListLimits(ctx)
	if err != nil {
		return newFailedResult(err, fixManagement)
	}
	var effects []string
	if limit, ok := limits["max-queues"]; ok && limit >= 0 {
		effects = append(effects, fmt.Sprintf("max-queues=%d: this queue can need %d, and a delay whose TTL queue cannot be declared may be refused",
			limit, len(d.getFullTopology().Queues)))
	}
	if limit, ok := limits["max-connections"]; ok && limit >= 0 {
		effects = append(effects, fmt.Sprintf("max-connections=%d: each handle opens several connections", limit))
	}
	if len(effects) == 0 {
		return newPassedResult("the vhost limits neither queues nor connections")
	}
	return CheckResult{Status: Warned, Detail: "the vhost has " + strings.Join(effects, "; ")}
}
