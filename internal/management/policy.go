package management

import (
	"fmt"
	"slices"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// The values of apply-to that name one type of object.
const (
	Exchanges     = "exchanges"
	ClassicQueues = "classic_queues"
	QuorumQueues  = "quorum_queues"
	Streams       = "streams"
)

// unsupportedKeys lists the keys that make the broker ignore a whole policy for a queue type.
var unsupportedKeys = map[string][]string{
	ClassicQueues: {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"},
	QuorumQueues: {
		"max-priority", "queue-mode", "queue-master-locator", "max-age", "stream-max-segment-size-bytes", "initial-cluster-size",
		"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure",
	},
	Streams: {
		"expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy", "max-length",
		"max-in-memory-length", "max-in-memory-bytes", "max-priority", "overflow", "queue-mode", "delivery-limit",
		"queue-master-locator", "target-group-size",
		"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure",
	},
}

const matchTimeout = time.Second

// String returns, for example, `operator policy "limits"`.
func (p Policy) String() string {
	if p.IsOperator {
		return fmt.Sprintf("operator policy %q", p.Name)
	}
	return fmt.Sprintf("policy %q", p.Name)
}

// SelectPolicies returns the policy and the operator policy that the broker
// applies to an object, which need not exist. The broker's choice among equal
// priorities is undefined, so all such policies are returned.
func SelectPolicies(policies []Policy, name, objectType string) ([]Policy, error) {
	var matching []Policy
	for _, policy := range policies {
		if !policy.supportsType(objectType) {
			continue
		}
		isMatch, err := policy.matchName(name)
		if err != nil {
			return nil, fmt.Errorf("evaluate the pattern of %v: %w", policy, err)
		}
		if isMatch {
			matching = append(matching, policy)
		}
	}
	return slices.DeleteFunc(slices.Clone(matching), func(policy Policy) bool {
		return slices.ContainsFunc(matching, func(other Policy) bool {
			return other.IsOperator == policy.IsOperator && other.Priority > policy.Priority
		})
	}), nil
}

func (p Policy) supportsType(objectType string) bool {
	if p.ApplyTo != "all" && p.ApplyTo != objectType && (p.ApplyTo != "queues" || objectType == Exchanges) {
		return false
	}
	return !slices.ContainsFunc(unsupportedKeys[objectType], func(key string) bool { return p.Definition[key] != nil })
}

// matchName uses regexp2 because patterns are PCRE, and lookahead is common in them.
func (p Policy) matchName(name string) (bool, error) {
	pattern, err := regexp2.Compile(p.Pattern, regexp2.RE2)
	if err != nil {
		return false, err
	}
	pattern.MatchTimeout = matchTimeout
	return pattern.MatchString(name)
}
