package faulttest

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/testnode"
	rabbitmq "github.com/delayq/delayq/rabbit"
)

// secretPassword must appear in no error.
const secretPassword = "s3cret"

func withSecretPassword(url, user string) string {
	return strings.Replace(url, "guest:guest", user+":"+secretPassword, 1)
}

// requireOpenError requires that Open fails with each of substrings in its error, and returns its
// duration.
func requireOpenError(t testing.TB, url string, substrings ...string) time.Duration {
	t.Helper()
	require.Contains(t, url, secretPassword, "the check for a leaked password needs one in the URL")
	elapsed, err := measureCall(t, func() error { return discardValue(delayq.Open(t.Context(), url, discardLogs)) })
	require.Error(t, err)
	t.Log(err)
	for _, substring := range substrings {
		require.ErrorContains(t, err, substring)
	}
	assert.NotContains(t, err.Error(), secretPassword)
	return elapsed
}

func TestOpenErrorsIncludeRemediation(t *testing.T) {
	t.Parallel()
	testOpenRefusals(t)
}

// testOpenRefusals returns the duration of Open with a wrong password, and the longest for any other refusal.
func testOpenRefusals(t testing.TB) (wrongPassword, otherRefusal time.Duration) {
	node, user := rabbit.getSharedNode(t), "user"+rand.Text()
	runCtl(t, node, "add_user", user, secretPassword)
	runCtl(t, node, "set_permissions", user, ".*", ".*", ".*")
	require.NoError(t, discardValue(openChannel(t, node).QueueDeclare(getObjectName(t, "ready"), true, false, false, false, amqp.Table{"x-queue-type": "classic"})))
	return requireOpenError(t, withSecretPassword(node.URL(), "guest"), "user name and password"), max(
		requireOpenError(t, withSecretPassword(node.URL()+"absent", user), `"absent"`, "add_vhost"),
		requireOpenError(t, withSecretPassword(rabbit.formatURL(t, node.Addr()), user), getObjectName(t, "ready"), "delete it", "queue="),
		requireOpenError(t, withSecretPassword(plugin.formatURL(t, node.Addr())+".no-plugin", user), "rabbitmq_delayed_message_exchange", "amqp://"),
	)
}

const consumerTimeout = 4 * time.Second

func listConsumerTimeoutOptions() []testnode.Option {
	return []testnode.Option{
		testnode.WithConfig(fmt.Sprint("consumer_timeout = ", consumerTimeout.Milliseconds())),
		testnode.WithAdvancedConfig("[{rabbit, [{channel_tick_interval, 500}]}]."),
	}
}

func testDelayPastConsumerTimeout(t testing.TB, node *testnode.Node, url string) (lateness time.Duration) {
	q := openQueue(t, url)
	scheduleMessages(t, q, newMessages(3*consumerTimeout, 1), newKeyedMessages(3*consumerTimeout, 2))
	lateness = requireDeliveries(t, q, 1, 2)
	requireNoDelivery(t, q, time.Second)
	assert.NotContains(t, node.Log(), "precondition_failed")
	return lateness
}

// The broker requires client certificates and has a consumer_timeout of 4 s.
func TestClientCertificatesAndConsumerTimeout(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *backend) {
		node := b.startCluster(t, 1, append(listConsumerTimeoutOptions(), testnode.WithTLS())...)[0]
		files := node.TLS()
		ca, cert, key := "cacertfile="+files.CAFile, "certfile="+files.CertFile, "keyfile="+files.KeyFile
		formatTLSURL := func(t *testing.T, params ...string) string {
			return strings.Replace(b.formatURL(t, files.Addr, params...), "amqp", "amqps", 1)
		}
		// The TLS listener starts after the TCP listener.
		require.NoError(t, waitUntil(operationTimeout, func() error {
			return checkCondition(strings.Contains(node.Log(), "started TLS"), "no TLS listener")
		}))
		t.Run("unknown-ca", func(t *testing.T) {
			requireOpenError(t, withSecretPassword(formatTLSURL(t, cert, key), "guest"), "cacertfile=")
		})
		t.Run("no-client-certificate", func(t *testing.T) {
			requireOpenError(t, withSecretPassword(formatTLSURL(t, ca), "guest"), "certificate")
		})
		t.Run("tls-config", func(t *testing.T) {
			q, err := rabbitmq.Open(newDefaultContext(t), rabbitmq.Config{URL: formatTLSURL(t), TLS: loadTLSConfig(t, files)}, discardLogs)
			require.NoError(t, err)
			defer requireClose(t, q)
			scheduleMessages(t, q, newKeyedMessages(0, 1))
			requireDeliveries(t, q, 1)
		})
		t.Run("renewal-past-consumer-timeout", func(t *testing.T) {
			testRenewalPastConsumerTimeout(t, b.formatURL(t, node.Addr(), "ack_timeout=6s"))
		})
		t.Run("delay-past-consumer-timeout", func(t *testing.T) {
			testDelayPastConsumerTimeout(t, node, formatTLSURL(t, ca, cert, key))
		})
	})
}

func loadTLSConfig(t testing.TB, files testnode.TLS) *tls.Config {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	require.NoError(t, err)
	ca, err := os.ReadFile(files.CAFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(ca))
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
}
