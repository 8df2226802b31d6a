package management

import (
	"context"
	"net/url"
)

// Queue is a queue's last statistics sample, which can be several seconds old.
// A count is nil if there is no sample, as just after a boot or a declare.
type Queue struct {
	Name           string `json:"name"`
	Consumers      *int   `json:"consumers"`
	Ready          *int   `json:"messages_ready"`
	Unacknowledged *int   `json:"messages_unacknowledged"`
	// DeadLettering counts the messages that the dead-letter worker holds. The
	// broker samples it at the same instant as Consumers.
	DeadLettering *int `json:"messages_dlx"`
	// Delayed counts the natively delayed messages, at that instant too. A broker without native delay omits it.
	Delayed *int `json:"messages_delayed"`
}

// ListQueues returns the vhost's queues by name.
func (c *Client) ListQueues(ctx context.Context) (map[string]Queue, error) {
	queues, err := getJSON[[]Queue](ctx, c, "queues/"+url.PathEscape(c.vhost)+"?columns=name,consumers,messages_ready,messages_unacknowledged,messages_dlx,messages_delayed")
	byName := make(map[string]Queue, len(queues))
	for _, queue := range queues {
		byName[queue.Name] = queue
	}
	return byName, err
}

// CountDelayed returns how many messages the delayed-message plugin holds for
// exchange. The plugin counts on one node only, so the result is nil in a cluster.
func (c *Client) CountDelayed(ctx context.Context, exchange string) (*int, error) {
	nodes, err := getJSON[[]struct{}](ctx, c, "nodes?columns=name")
	if err != nil || len(nodes) != 1 {
		return nil, err
	}
	info, err := getJSON[struct {
		Delayed *int `json:"messages_delayed"`
	}](ctx, c, "exchanges/"+url.PathEscape(c.vhost)+"/"+url.PathEscape(exchange))
	return info.Delayed, err
}

// Policy is a policy or an operator policy.
type Policy struct {
	Name       string         `json:"name"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Priority   int            `json:"priority"`
	Definition map[string]any `json:"definition"`
	IsOperator bool           `json:"-"`
}

// ListPolicies returns the vhost's policies and operator policies.
func (c *Client) ListPolicies(ctx context.Context) ([]Policy, error) {
	policies, err := getJSON[[]Policy](ctx, c, "policies/"+url.PathEscape(c.vhost))
	if err != nil {
		return nil, err
	}
	operatorPolicies, err := getJSON[[]Policy](ctx, c, "operator-policies/"+url.PathEscape(c.vhost))
	for _, policy := range operatorPolicies {
		policy.IsOperator = true
		policies = append(policies, policy)
	}
	return policies, err
}

// ListLimits returns the vhost's limits, such as max-queues. A negative value means no limit.
func (c *Client) ListLimits(ctx context.Context) (map[string]int, error) {
	entries, err := getJSON[[]struct {
		Value map[string]int `json:"value"`
	}](ctx, c, "vhost-limits/"+url.PathEscape(c.vhost))
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	return entries[0].Value, nil
}
