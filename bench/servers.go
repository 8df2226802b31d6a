package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/bench/internal/measure"
	"github.com/delayq/delayq/bench/internal/subject"
	"github.com/delayq/delayq/internal/testnode"
)

// servers tracks the servers that the subjects run on.
type servers struct {
	byRequirement map[subject.Requirement]measure.Server
	notes         []string
	log           io.Writer
	cleanups      []func() error
}

func newServers(log io.Writer) *servers {
	return &servers{byRequirement: map[subject.Requirement]measure.Server{subject.NoServer: {}}, log: log}
}

func (s *servers) isAvailable(requirement subject.Requirement) bool {
	_, ok := s.byRequirement[requirement]
	return ok
}

// addNote logs a line and stores it for the report.
func (s *servers) addNote(format string, args ...any) {
	s.notes = append(s.notes, fmt.Sprintf(format, args...))
	fmt.Fprintln(s.log, s.notes[len(s.notes)-1])
}

// start starts the servers that tasks require. A server that is not installed adds a note instead of
// returning an error.
func (s *servers) start(ctx context.Context, brokerURL, pluginURL string, tasks []task) error {
	subjectsByRequirement := map[subject.Requirement][]string{}
	for _, t := range tasks {
		if !slices.Contains(subjectsByRequirement[t.requirement()], t.row.Subject) {
			subjectsByRequirement[t.requirement()] = append(subjectsByRequirement[t.requirement()], t.row.Subject)
		}
	}
	var err error
	switch {
	case subjectsByRequirement[subject.Broker] == nil && subjectsByRequirement[subject.Plugin] == nil && subjectsByRequirement[subject.NativeDelay] == nil:
	case brokerURL != "":
		err = s.useBroker(ctx, brokerURL)
	default:
		err = s.startBroker(ctx)
	}
	if err == nil && pluginURL != "" {
		err = s.usePluginBroker(ctx, pluginURL)
	}
	if err == nil && subjectsByRequirement[subject.Redis] != nil {
		err = s.startRedis(ctx)
	}
	if err != nil {
		return err
	}
	for _, dependency := range []struct {
		requirement subject.Requirement
		fix         string
	}{
		{subject.Broker, "install rabbitmq-server, or pass -url"},
		{subject.Plugin, "set DELAYQ_TEST_PLUGINS_DIR, or pass the -url of a broker that has it"},
		{subject.NativeDelay, "use RabbitMQ 4.4 or later"},
		{subject.Redis, "install redis-server"},
	} {
		if names := subjectsByRequirement[dependency.requirement]; names != nil && !s.isAvailable(dependency.requirement) {
			s.addNote("Skipped %s because %s is unavailable: %s.", strings.Join(names, ", "), dependency.requirement, dependency.fix)
		}
	}
	return nil
}

func (s *servers) useBroker(ctx context.Context, rawURL string) error {
	u, err := parseBrokerURL("-url", rawURL)
	if err != nil {
		return err
	}
	version, plugin, err := subject.InspectBroker(ctx, u.String())
	if err != nil {
		return fmt.Errorf("-url: %w", err)
	}
	s.addBroker(measure.Server{Addr: u.String()}, version, plugin)
	s.addNote("Broker: RabbitMQ %s at %s.", version, u.Host)
	return nil
}

// usePluginBroker adds a second broker, because no release has both the plugin and native delay.
func (s *servers) usePluginBroker(ctx context.Context, rawURL string) error {
	u, err := parseBrokerURL("-plugin-url", rawURL)
	if err != nil {
		return err
	}
	version, plugin, err := subject.InspectBroker(ctx, u.String())
	if err != nil {
		return fmt.Errorf("-plugin-url: %w", err)
	} else if !plugin {
		return fmt.Errorf("-plugin-url: the broker at %s does not have the delayed-message plugin", u.Host)
	}
	s.byRequirement[subject.Plugin] = measure.Server{Addr: u.String()}
	s.addNote("Broker for the plugin: RabbitMQ %s at %s.", version, u.Host)
	return nil
}

func parseBrokerURL(flagName, rawURL string) (*url.URL, error) {
	u, err := delayq.ParseURL(rawURL)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flagName, err)
	}
	if u.Scheme = strings.TrimSuffix(u.Scheme, "+plugin"); u.Scheme != "amqp" && u.Scheme != "amqps" {
		return nil, fmt.Errorf("%s must start with amqp:// or amqps://", flagName)
	}
	return u, nil
}

func (s *servers) startBroker(ctx context.Context) error {
	opts := []testnode.Option{testnode.WithPlugin()}
	err := testnode.Available(opts...)
	if errors.Is(err, testnode.ErrNoPlugin) {
		opts, err = nil, testnode.Available()
	}
	if errors.Is(err, testnode.ErrNoBroker) {
		return nil
	}
	fmt.Fprintln(s.log, "Starting a private RabbitMQ node.")
	node, err := testnode.Launch(ctx, opts...)
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, node.Close)
	s.addBroker(measure.Server{Addr: node.URL(), PID: node.PID(), DataDirectory: node.DataDirectory()}, node.Version(), opts != nil)
	s.addNote("Broker: RabbitMQ %s, one private node on this machine.", node.Version())
	return nil
}

func (s *servers) addBroker(server measure.Server, version string, plugin bool) {
	if testnode.HasNativeDelay(version) {
		s.byRequirement[subject.NativeDelay] = server
	}
	if s.byRequirement[subject.Broker] = server; plugin {
		s.byRequirement[subject.Plugin] = server
	}
}

// startRedis makes Redis sync each write before it answers, as a quorum queue does.
func (s *servers) startRedis(ctx context.Context) error {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		return nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	addr := listener.Addr().String()
	host, port, _ := net.SplitHostPort(addr)
	_ = listener.Close()
	dir, err := os.MkdirTemp("", "delayq-bench-redis-")
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() error { return os.RemoveAll(dir) })
	cmd := exec.Command(program, "--bind", host, "--port", port, "--dir", dir, "--save", "", "--appendonly", "yes", "--appendfsync", "always")
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() error {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // reports the kill
		return nil
	})
	conn, err := backoff.Retry(ctx, func() (net.Conn, error) { return net.Dial("tcp", addr) }, backoff.WithMaxElapsedTime(10*time.Second))
	if err != nil {
		return fmt.Errorf("start redis-server: %w", err)
	}
	s.byRequirement[subject.Redis] = measure.Server{Addr: addr, PID: cmd.Process.Pid}
	s.addNote("Redis: one private server on this machine, with appendfsync always.")
	return conn.Close()
}

func (s *servers) close() (err error) {
	for _, stop := range slices.Backward(s.cleanups) {
		err = errors.Join(err, stop())
	}
	return err
}
