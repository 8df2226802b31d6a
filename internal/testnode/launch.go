package testnode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
)

// Launch starts a node and returns once it accepts AMQP. The context bounds
// only the start. The caller must Close the node.
func Launch(ctx context.Context, opts ...Option) (*Node, error) {
	nodes, err := LaunchCluster(ctx, 1, opts...)
	if err != nil {
		return nil, err
	}
	return nodes[0], nil
}

// LaunchCluster is Launch for several nodes joined in one cluster.
func LaunchCluster(ctx context.Context, size int, opts ...Option) (_ []*Node, err error) {
	if size < 1 {
		return nil, fmt.Errorf("cluster size is %d, expected at least 1", size)
	}
	s := applyOptions(opts)
	in, err := findInstallation(s)
	if err != nil {
		return nil, err
	}
	h, err := newHost(in)
	if err != nil {
		return nil, err
	}
	var nodes []*Node
	defer func() {
		if err != nil {
			for _, n := range nodes {
				err = errors.Join(err, n.Close())
			}
		}
		err = errors.Join(err, h.release())
	}()
	if s.tls {
		if err := writeCertificates(h.dir); err != nil {
			return nil, err
		}
	}
	for i := range size {
		n, err := h.newNode(fmt.Sprintf("rabbit%d", i+1), s)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, n)
	}
	bootGroup, bootCtx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		bootGroup.Go(func() error { return n.bootNode(bootCtx) })
	}
	if err := bootGroup.Wait(); err != nil {
		return nil, err
	}
	for _, n := range nodes[1:] {
		if err := n.joinCluster(ctx, nodes[0]); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

func (n *Node) joinCluster(ctx context.Context, seed *Node) error {
	for _, args := range [][]string{{"stop_app"}, {"join_cluster", seed.name}, {"start_app"}} {
		if _, err := n.runCtl(ctx, args...); err != nil {
			return err
		}
	}
	return n.waitForAMQP(ctx)
}

// newNode chooses a node's ports and writes its files.
func (h *host) newNode(name string, s settings) (_ *Node, err error) {
	n := &Node{host: h, name: name + "@localhost", dir: filepath.Join(h.dir, name)}
	for _, port := range []*int{&n.port, &n.distPort, &n.tlsPort, &n.managementPort} {
		if *port, err = allocatePort(); err != nil {
			return nil, err
		}
	}
	config := []string{
		"listeners.tcp.1 = " + n.Addr(),
		"distribution.listener.interface = " + loopback,
		"log.console = true",
		"log.console.use_colors = off",
		"log.file = false",
	}
	if s.tls {
		config = append(config, n.formatTLSConfig()...)
	}
	var plugins []string
	if s.plugin {
		plugins = append(plugins, pluginName)
	}
	if s.management {
		plugins = append(plugins, "rabbitmq_management")
		config = append(config, "management.tcp.ip = "+loopback, "management.tcp.port = "+strconv.Itoa(n.managementPort))
	}
	if err := os.Mkdir(n.dir, 0o700); err != nil {
		return nil, err
	}
	for file, text := range map[string]string{
		"rabbitmq.conf":   strings.Join(append(config, s.config...), "\n"),
		"advanced.config": s.advanced,
		"enabled_plugins": "[" + strings.Join(plugins, ",") + "].",
	} {
		if err := os.WriteFile(n.getPath(file), []byte(text+"\n"), 0o600); err != nil {
			return nil, err
		}
	}
	h.referenceCount.Add(1)
	return n, nil
}

func (n *Node) buildEnv() []string {
	return []string{
		"RUNNING_UNDER_SYSTEMD=true", // makes the script exec the VM, so that signals reach it
		"RABBITMQ_NODENAME=" + n.name,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(n.distPort),
		"RABBITMQ_CONFIG_FILE=" + n.getPath("rabbitmq.conf"),
		"RABBITMQ_CONFIG_FILES=" + n.getPath("absent"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + n.getPath("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + n.getPath("enabled_plugins"),
		"RABBITMQ_PLUGINS_DIR=" + n.host.getPluginPath(),
		"RABBITMQ_MNESIA_BASE=" + n.DataDirectory(),
		"RABBITMQ_LOG_BASE=" + n.getPath("log"),
	}
}

func (n *Node) getPath(file string) string { return filepath.Join(n.dir, file) }
