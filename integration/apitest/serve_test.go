//go:build unix

package apitest

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"encoding/json/v2"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

var buildCommand = sync.OnceValues(func() (program string, err error) {
	if buildDirectory, err = os.MkdirTemp("", "delayq-apitest-"); err != nil {
		return "", err
	}
	program = filepath.Join(buildDirectory, "delayq")
	if output, err := exec.Command("go", "-C", "../..", "build", "-buildvcs=false", "-o", program, "./cmd/delayq").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return program, nil
})

var tokenEnvironment = []string{"DELAYQ_TOKEN=" + writeToken, "DELAYQ_READ_TOKEN=" + readToken}

// server is a "delayq serve" process, and a client for its queue "default".
type server struct {
	client
	process *exec.Cmd
	// printed is the JSON line of standard output.
	printed map[string]string
	// log may be read after the process has exited.
	log bytes.Buffer
}

func startServer(t *testing.T, directory string, environment []string, args ...string) *server {
	t.Helper()
	program, err := buildCommand()
	require.NoError(t, err)
	s := &server{process: exec.CommandContext(t.Context(), program, append([]string{"serve", "--json", "--listen", "127.0.0.1:0"}, args...)...)}
	s.process.Dir, s.process.Env, s.process.Stderr = directory, append([]string{}, environment...), &s.log
	stdout, err := s.process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, s.process.Start())
	t.Cleanup(func() { _ = s.process.Wait() }) // the test's context has killed it, or the test has waited for it

	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	if err != nil {
		require.Fail(t, "delayq serve printed nothing", "%v: %s", s.process.Wait(), &s.log)
	}
	require.NoError(t, json.Unmarshal(line, &s.printed))
	s.client = client{t: t, http: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, baseURL: strings.TrimSuffix(s.printed["url"], "/"), token: writeToken}.withQueue("default")
	return s
}

// requireCleanExit interrupts the server and returns its log.
func (s *server) requireCleanExit() string {
	s.t.Helper()
	require.NoError(s.t, s.process.Process.Signal(syscall.SIGTERM))
	require.NoError(s.t, s.process.Wait(), &s.log)
	return s.log.String()
}

// runProgram skips the test if a program that it needs is absent, and returns standard output.
func (s *server) runProgram(requiredPrograms string, args ...string) string {
	s.t.Helper()
	for program := range strings.FieldsSeq(requiredPrograms) {
		if _, err := exec.LookPath(program); err != nil {
			s.t.Skipf("%s is not on PATH", program)
		}
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(s.t.Context(), args[0], args[1:]...)
	cmd.Env, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH"), "DELAYQ_SERVER=" + s.baseURL, "DELAYQ_TOKEN=" + s.token}, &stderr
	output, err := cmd.Output()
	require.NoError(s.t, err, "%s%s", output, &stderr)
	return string(output)
}

func TestMessagePostedWithCurlSurvivesKill(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	s := startServer(t, directory, nil)
	s.token = s.printed["token"]
	assert.Equal(t, s.baseURL+"/#token="+s.token, s.printed["sign_in_url"])
	assert.Contains(t, s.runProgram("curl", "curl", "--fail", s.printed["sign_in_url"]), "<html")

	start := time.Now()
	s.runProgram("curl", "curl", "--fail", "-H", "Authorization: Bearer "+s.token, s.baseURL+s.queuePath+"messages", "-d", `{"after":"1s","body":{"n":9007199254740993}}`)
	posted := time.Now()
	require.NoError(t, s.process.Process.Kill())
	require.EqualError(t, s.process.Wait(), "signal: killed")
	assert.NotContains(t, s.log.String(), s.token)

	q, err := delayq.Open(t.Context(), "sqlite://"+filepath.Join(directory, "delayq.db"))
	require.NoError(t, err)
	job := handleOneJob(t, q)
	assert.Equal(t, `{"n":9007199254740993}`, string(job.Body))
	assert.WithinRange(t, job.Due, start.Add(time.Second), posted.Add(time.Second))
	// The benchmark bounds lateness closely. This bound is below the 15 s that a killed process's leases last.
	assert.WithinRange(t, time.Now(), job.Due, job.Due.Add(10*time.Second))
}

func TestInterruptReleasesLeasesAndLogsNoSecret(t *testing.T) {
	t.Parallel()
	for _, b := range backends[1:4] {
		t.Run(b.name, func(t *testing.T) {
			baseURL, _ := b.prepare(t)
			name := fmt.Sprint("served-", queueCount.Add(1))
			s := startServer(t, t.TempDir(), tokenEnvironment, "--url", baseURL+"?queue="+name, "--url", "scratch=memory://")
			assert.NotContains(t, s.printed, "token")
			api := s.withQueue(name)
			api.scheduleMessages(`{"body":"private"}`)
			leased := api.requireLease()
			api.requireStatus(http.StatusBadRequest, "POST messages", `{"body":"private"`)

			queues := api.requireOK("GET /v1/queues", "").content
			assert.Regexp(t, `"name":"`+name+`","backend":"`+b.name+`".*"name":"scratch","backend":"memory"`, queues)
			assert.Regexp(t, `messaging_client_sent_messages_total{.*"`+name+`".*} 1\n`, api.withToken(readToken).requireOK("GET /metrics", "").content)
			assert.NotRegexp(t, "guest|private|"+writeToken+"|"+readToken, queues+s.requireCleanExit())

			q, err := delayq.Open(t.Context(), baseURL+"?queue="+name)
			require.NoError(t, err)
			defer q.Close()
			d, err := q.TryReceive(t.Context())
			require.NoError(t, err)
			assert.Equal(t, leased.ID, d.ID.String())
			assert.Equal(t, 1, d.Attempt)
		})
	}
}

func TestServeWithTLS(t *testing.T) {
	t.Parallel()
	// The test server supplies a certificate for 127.0.0.1, and a client that trusts it.
	issuer := httptest.NewUnstartedServer(nil)
	issuer.EnableHTTP2 = true
	issuer.StartTLS()
	defer issuer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	directory := t.TempDir()
	for name, block := range map[string]*pem.Block{"cert.pem": {Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}, "key.pem": {Type: "PRIVATE KEY", Bytes: key}} {
		require.NoError(t, os.WriteFile(filepath.Join(directory, name), pem.EncodeToMemory(block), 0o600))
	}

	s := startServer(t, directory, tokenEnvironment, "--url", "memory://", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
	s.http = issuer.Client()
	s.scheduleMessages(`{"after":"10ms"}`)
	s.requireLease()
	response, err := s.http.Do(s.newRequest(t.Context(), s.baseURL, "POST /v1/session", `{"token":"`+writeToken+`"}`))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, "HTTP/2.0", response.Proto)
	assert.True(t, response.Cookies()[0].Secure)
	s.requireCleanExit()
}

func TestExampleClients(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ requiredPrograms, interpreter, file, expected string }{
		{"curl jq", "sh", "client.sh", "{\"count\":1}\nmoved order-42\nreceived {\"order\":42}\n"},
		{"node", "node", "client.mjs", "sent to ada@example.com at attempt 1\nsent to bob@example.com at attempt 2\n"},
	} {
		t.Run(c.file, func(t *testing.T) {
			s := startServer(t, t.TempDir(), tokenEnvironment)
			assert.Equal(t, c.expected, s.runProgram(c.requiredPrograms, c.interpreter, "../../examples/http/"+c.file))
			assert.Contains(t, s.requireOK("GET stats", "").content, `"waiting":0,"ready":0,"in_flight":0,"dead":0`)
			s.requireCleanExit()
		})
	}
}
