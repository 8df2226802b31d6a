package testnode

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/transport"
)

func runOnChannel(t *testing.T, url string, f func(transport.Channel) error) error {
	t.Helper()
	conn, err := transport.Dial(t.Context(), transport.Target{URL: url})
	if err != nil {
		return err
	}
	defer conn.Abort()
	return transport.WithChannel(conn, f)
}

var durableTopology = transport.Topology{Exchanges: []transport.Exchange{{Name: "kept", Kind: amqp.ExchangeFanout}}}

func isListening(port int) bool {
	conn, err := net.Dial("tcp", formatAddress(port))
	return err == nil && conn.Close() == nil
}

func TestNodeLifecycle(t *testing.T) {
	n := Start(t, WithTLS(), WithConfig("consumer_timeout = 123456"), WithAdvancedConfig("[{kernel, [{net_ticktime, 17}]}]."))
	assert.Regexp(t, `^\d+\.\d+\.\d+`, n.Version())
	require.NoError(t, runOnChannel(t, n.URL(), durableTopology.Declare))

	out, err := n.Ctl("eval", "{application:get_env(rabbit, consumer_timeout), net_kernel:get_net_ticktime()}.")
	require.NoError(t, err)
	assert.Contains(t, out, "{{ok,123456},17}")

	out, err = n.Ctl("eval", `lists:usort([A || P <- erlang:ports(), erlang:port_info(P, name) == {name, "tcp_inet"}, {ok, {A, _}} <- [inet:sockname(P)]]).`)
	require.NoError(t, err)
	assert.Equal(t, "[{127,0,0,1}]\n", out, "every socket is on loopback")

	files := url.Values{"cacertfile": {n.TLS().CAFile}}
	tlsURL := "amqps://guest:guest@" + n.TLS().Addr + "/?"
	require.Error(t, runOnChannel(t, tlsURL+files.Encode(), durableTopology.Check), "a client needs a certificate")
	files.Set("certfile", n.TLS().CertFile)
	files.Set("keyfile", n.TLS().KeyFile)
	require.NoError(t, runOnChannel(t, tlsURL+files.Encode(), durableTopology.Check))

	require.NoError(t, n.SuspendProcess())
	require.ErrorContains(t, runOnChannel(t, n.URL()+"?connection_timeout=200", durableTopology.Check), "no answer")
	require.NoError(t, n.ResumeProcess())

	for _, shutDown := range []func() error{n.Stop, n.Kill} {
		require.NoError(t, shutDown())
		assert.False(t, isListening(n.port))
		require.NoError(t, n.Restart())
		require.NoError(t, runOnChannel(t, n.URL(), durableTopology.Check))
	}
	assert.Contains(t, n.Log(), "SIGTERM")

	require.NoError(t, n.Close())
	assert.False(t, isListening(n.port))
	assert.False(t, isListening(n.host.epmdPort))
	assert.NoDirExists(t, n.host.dir)
	require.ErrorContains(t, n.Restart(), "closed")
}

func TestCluster(t *testing.T) {
	nodes := StartCluster(t, 3)
	require.NoError(t, runOnChannel(t, nodes[1].URL(), durableTopology.Declare))
	require.NoError(t, nodes[0].Kill())
	require.NoError(t, runOnChannel(t, nodes[2].URL(), durableTopology.Check))
	require.NoError(t, nodes[0].Restart())
	require.NoError(t, runOnChannel(t, nodes[0].URL(), durableTopology.Check))
}

func TestInvalidConfigErrorIncludesLog(t *testing.T) {
	Require(t)
	_, err := Launch(t.Context(), WithConfig("no_such_setting = 1"))
	require.ErrorContains(t, err, "exited while starting")
	require.ErrorContains(t, err, "no_such_setting")
}

func TestKilledTestLeavesNoProcessOrFile(t *testing.T) {
	const envChild = "DELAYQ_TEST_NODE_CHILD"
	if os.Getenv(envChild) != "" {
		n := Start(t)
		require.NoError(t, n.SuspendProcess())
		fmt.Println(n.port, n.host.epmdPort, n.host.dir)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	Require(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), envChild+"=1")
	_, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	var port, epmdPort int
	var dir string
	_, err = fmt.Fscan(bufio.NewReader(stdout), &port, &epmdPort, &dir)
	require.NoError(t, err)
	require.True(t, isListening(port) && isListening(epmdPort))

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	assert.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return errors.Is(err, os.ErrNotExist) && !isListening(port) && !isListening(epmdPort)
	}, time.Minute, 20*time.Millisecond)
}

// An absent broker or plugin skips tests, but an invalid path must fail them.
func TestAvailable(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("test nodes need a Unix system")
	}
	dir := t.TempDir()
	server := filepath.Join(dir, "rabbitmq-server")
	t.Setenv("PATH", dir)
	t.Setenv(envServer, "")
	t.Setenv(envPlugins, "")
	require.ErrorIs(t, Available(), ErrNoBroker)

	t.Setenv(envServer, server)
	require.ErrorContains(t, Available(), envServer)
	require.NotErrorIs(t, Available(), ErrNoBroker)

	require.NoError(t, os.WriteFile(server, nil, 0o700))
	require.ErrorContains(t, Available(), "not part of a RabbitMQ installation")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rabbitmq-env"), nil, 0o700))
	require.NoError(t, Available())
	require.ErrorIs(t, Available(WithPlugin()), ErrNoPlugin)

	t.Setenv(envPlugins, dir)
	require.ErrorContains(t, Available(WithPlugin()), "does not contain")
	require.NotErrorIs(t, Available(WithPlugin()), ErrNoPlugin)
	require.NoError(t, os.WriteFile(filepath.Join(dir, pluginName+"-4.2.0.ez"), nil, 0o600))
	require.NoError(t, Available(WithPlugin()))
}

func TestAllocatedPortIsLockedForOtherProcesses(t *testing.T) {
	port, err := allocatePort()
	require.NoError(t, err)
	runtime.GC() // would close an unreferenced socket
	_, err = net.ListenPacket("udp", formatAddress(port))
	require.Error(t, err)
	listener, err := net.Listen("tcp", formatAddress(port))
	require.NoError(t, err)
	require.NoError(t, listener.Close())
}
