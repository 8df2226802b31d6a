package faulttest

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
)

// proxy forwards client connections to a node. Clients dial its Listen address.
type proxy struct{ *toxiproxy.Proxy }

func newProxy(t testing.TB, node *testnode.Node) proxy {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := proxy{toxiproxy.NewProxy(server, t.Name(), "", node.Addr())}
	// The port is below the ephemeral range, so no outgoing connection can bind it while the proxy is
	// stopped.
	require.NoError(t, waitUntil(operationTimeout, func() error {
		p.Listen = fmt.Sprintf("127.0.0.1:%d", 26000+rand.N(6000))
		return p.Start()
	}))
	t.Cleanup(p.Stop)
	return p
}

// closeConnections closes every connection.
func (p proxy) closeConnections(t testing.TB) {
	t.Helper()
	p.Stop()
	require.NoError(t, p.Start())
}

const toBroker, toClient = "upstream", "downstream"

// dropTraffic keeps connections open and discards their data. clearFaults closes them.
func (p proxy) dropTraffic(t testing.TB, streams ...string) {
	t.Helper()
	p.addToxic(t, "timeout", `{"timeout": 0}`, streams...)
}

func (p proxy) addLatency(t testing.TB) {
	t.Helper()
	p.addToxic(t, "latency", `{"latency": 100, "jitter": 50}`, toBroker, toClient)
}

func (p proxy) addToxic(t testing.TB, toxic, attributes string, streams ...string) {
	t.Helper()
	for _, stream := range streams {
		_, err := p.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": %s}`, toxic, stream, attributes)))
		require.NoError(t, err)
	}
}

func (p proxy) clearFaults(t testing.TB) { p.Toxics.ResetToxics(t.Context()) }
