package main

import (
	"crypto/rand"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
)

const (
	guest            = "guest:guest"
	operationTimeout = time.Minute
	pollInterval     = 250 * time.Millisecond
)

// vhostFixture is one test's vhost on the shared node. It uses the management API,
// because each rabbitmqctl call starts an Erlang VM.
type vhostFixture struct {
	node   *testnode.Node
	scheme string
	name   string
}

func newVhostFixture(t *testing.T, node *testnode.Node, scheme string) vhostFixture {
	v := vhostFixture{node, scheme, rand.Text()}
	v.callAPI(t, http.MethodPut, "vhosts/"+v.name, "{}") // also grants guest all permissions
	return v
}

func (v vhostFixture) newRunner(t *testing.T, credentials, queue string) cliRunner {
	return newCLIRunner(t, v.scheme+"://"+credentials+"@"+v.node.Addr()+"/"+v.name+"?queue="+queue)
}

func (v vhostFixture) newManagedRunner(t *testing.T, queue string) cliRunner {
	cli := v.newRunner(t, guest, queue)
	cli.managementURL = v.node.ManagementURL()
	return cli
}

func (v vhostFixture) runCtl(t *testing.T, args ...string) {
	t.Helper()
	output, err := v.node.Ctl(args...)
	require.NoError(t, err, output)
}

// callAPI sends a request to /api/PATH as guest, requires a 2xx status and returns the response body.
func (v vhostFixture) callAPI(t *testing.T, method, path, body string) []byte {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, v.node.ManagementURL()+"/api/"+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Close = true
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Less(t, response.StatusCode, http.StatusMultipleChoices, "%s %s: %s", method, path, responseBody)
	return responseBody
}

// setPolicy sets a policy in collection, which is "policies" or "operator-policies".
func (v vhostFixture) setPolicy(t *testing.T, collection, name, pattern, definition string) {
	t.Helper()
	v.callAPI(t, http.MethodPut, collection+"/"+v.name+"/"+name, fmt.Sprintf(`{"pattern":%q,"definition":%s}`, pattern, definition))
}

// listColumn returns one field of each of the vhost's objects in collection.
func (v vhostFixture) listColumn(t *testing.T, collection, column string) (values []string) {
	t.Helper()
	var rows []map[string]any
	require.NoError(t, json.Unmarshal(v.callAPI(t, http.MethodGet, collection+"/"+v.name+"?disable_stats=true", ""), &rows))
	for _, row := range rows {
		value, ok := row[column].(string)
		require.True(t, ok, row)
		values = append(values, value)
	}
	return values
}

// listObjects returns the names of delayq's exchanges and queues.
func (v vhostFixture) listObjects(t *testing.T) []string {
	t.Helper()
	names := append(v.listColumn(t, "queues", "name"), v.listColumn(t, "exchanges", "name")...)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "delayq") })
}

func (v vhostFixture) listQueueObjects(t *testing.T, queue string) []string {
	t.Helper()
	return slices.DeleteFunc(v.listObjects(t), func(name string) bool { return !strings.HasSuffix(name, "."+queue) })
}
