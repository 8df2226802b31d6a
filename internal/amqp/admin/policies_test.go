package admin

import (
	"encoding/json/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/management"
)

func newPolicy(t *testing.T, definition string, edits ...func(*management.Policy)) management.Policy {
	policy := management.Policy{Name: "site", Pattern: ".*", ApplyTo: "all"}
	require.NoError(t, json.Unmarshal([]byte(definition), &policy.Definition))
	for _, edit := range edits {
		edit(&policy)
	}
	return policy
}

func TestEvaluatePolicies(t *testing.T) {
	q, err := New("amqp://localhost/?queue=q")
	require.NoError(t, err)
	asOperator := func(p *management.Policy) { p.IsOperator = true }
	onKeys := func(p *management.Policy) { p.Pattern = "keys" }
	dropHead := newPolicy(t, `{"overflow":"drop-head"}`)
	type policies = []management.Policy
	for name, test := range map[string]struct {
		policies       policies
		isLegacy       bool
		expectedStatus Status
		expectedDetail string
	}{
		"none":               {nil, false, Passed, "no policy"},
		"drop-head":          {policies{dropHead}, false, Failed, "overflow=drop-head"},
		"reject-publish-dlx": {policies{newPolicy(t, `{"overflow":"reject-publish-dlx"}`, asOperator)}, false, Failed, `operator policy "site"`},
		"operator overrides": {policies{dropHead, newPolicy(t, `{"overflow":"reject-publish"}`, asOperator)}, false, Passed, "no policy"},
		"higher priority": {
			policies{dropHead, newPolicy(t, `{"queue-leader-locator":"balanced"}`, func(p *management.Policy) { p.Priority = 1 })}, false, Passed, "no policy",
		},
		"equal priority":    {policies{newPolicy(t, `{"overflow":"reject-publish"}`), dropHead}, false, Failed, "drop-head"},
		"unsupported key":   {policies{newPolicy(t, `{"overflow":"drop-head","max-priority":5}`)}, false, Passed, "no policy"},
		"other queue type":  {policies{newPolicy(t, `{"expires":1}`, func(p *management.Policy) { p.ApplyTo = "classic_queues" })}, false, Passed, "no policy"},
		"one TTL queue":     {policies{newPolicy(t, `{"expires":1}`, func(p *management.Policy) { p.Pattern = "rung-500ms" })}, false, Failed, "even while"},
		"invalid pattern":   {policies{newPolicy(t, `{"expires":1}`, func(p *management.Policy) { p.Pattern = "(" })}, false, Failed, "evaluate the pattern"},
		"long expires":      {policies{newPolicy(t, `{"expires":2419200000}`)}, false, Failed, "expires=2419200000"},
		"max-age":           {policies{newPolicy(t, `{"max-age":"1Y"}`)}, false, Failed, "overflow-v2"},
		"key age":           {policies{newPolicy(t, `{"max-age":"1Y"}`, onKeys)}, false, Failed, "keys-v2"},
		"fewer key bytes":   {policies{newPolicy(t, `{"max-length-bytes":4294967295}`, onKeys)}, false, Failed, "keys-v2"},
		"equal key bytes":   {policies{newPolicy(t, `{"max-length-bytes":4294967296}`, onKeys)}, false, Passed, "no policy"},
		"large key segment": {policies{newPolicy(t, `{"stream-max-segment-size-bytes":3000000000}`)}, false, Failed, "whole segments"},
		"small key segment": {policies{newPolicy(t, `{"stream-max-segment-size-bytes":500000000}`)}, false, Passed, "no policy"},
		"long legacy age":   {policies{newPolicy(t, `{"max-age":"1Y"}`, onKeys)}, true, Passed, "no policy"},
		"short legacy age":  {policies{newPolicy(t, `{"max-age":"1D"}`, onKeys)}, true, Failed, "delayq1.keys.q"},
		"legacy key bytes":  {policies{newPolicy(t, `{"max-length-bytes":4294967296}`, onKeys)}, true, Failed, "delayq1.keys.q"},
		"stream bytes":      {policies{newPolicy(t, `{"max-length-bytes":9}`, func(p *management.Policy) { p.ApplyTo = "streams" })}, false, Failed, "streams"},
		"message-ttl":       {policies{newPolicy(t, `{"message-ttl":2000}`)}, false, Warned, "overflow stream"},
		"max-length":        {policies{newPolicy(t, `{"max-length":50}`)}, false, Warned, "refuses"},
		"delivery-limit":    {policies{newPolicy(t, `{"delivery-limit":2}`)}, false, Warned, "delivery-limit=2"},
		"own alternate":     {policies{newPolicy(t, `{"alternate-exchange":"x"}`)}, false, Passed, "no policy"},
		"legacy alternate":  {policies{newPolicy(t, `{"alternate-exchange":"x"}`)}, true, Failed, "alternate-exchange=x"},
		"legacy TTL":        {policies{newPolicy(t, `{"message-ttl":2000}`)}, true, Failed, "no dead-letter exchange"},
	} {
		t.Run(name, func(t *testing.T) {
			topology := q.getFullTopology()
			if test.isLegacy {
				topology = transport.Topology{}
				topology.Add(q.Legacy.Core)
				topology.Add(q.Legacy.KeyStream.Topology)
			}
			results := evaluatePolicies(test.policies, topology)
			require.Len(t, results, 1)
			assert.Equal(t, test.expectedStatus, results[0].Status)
			assert.Contains(t, results[0].Detail, test.expectedDetail)
		})
	}
}

func TestCheckVersion(t *testing.T) {
	for version, expected := range map[string]Status{"3.9.29": Failed, "4.2.5": Passed, "4.2.6": Warned, "4.3.0": Warned, "4.3.3": Passed} {
		assert.Equal(t, expected, checkVersion(version, "host", "/").Status, version)
	}
}
