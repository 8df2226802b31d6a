package testnode

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

const (
	envServer  = "DELAYQ_TEST_RABBITMQ"
	envPlugins = "DELAYQ_TEST_PLUGINS_DIR"
	envRequire = "DELAYQ_TEST_REQUIRE_BROKER"

	pluginName = "rabbitmq_delayed_message_exchange"
)

var (
	// ErrNoBroker means that this machine has no RabbitMQ to start.
	ErrNoBroker = errors.New("no RabbitMQ")
	// ErrNoPlugin means that WithPlugin was given and DELAYQ_TEST_PLUGINS_DIR is not set.
	ErrNoPlugin = errors.New("no delayed-message plugin")
)

// Available returns nil if Launch's prerequisites are installed. It returns ErrNoBroker or
// ErrNoPlugin if one is not configured, and another error if an environment variable has an
// invalid path.
func Available(opts ...Option) error {
	_, err := findInstallation(applyOptions(opts))
	return err
}

// installation holds the directories of one RabbitMQ installation.
type installation struct {
	bin     string // contains the configured command, and with conda-forge also erl
	scripts string // contains the unwrapped rabbitmq-server and rabbitmqctl
	plugins string // contains the delayed-message plugin; set only with WithPlugin
}

func findInstallation(s settings) (installation, error) {
	if runtime.GOOS == "windows" {
		return installation{}, fmt.Errorf("%w: test nodes need a Unix system", ErrNoBroker)
	}
	configuredServer := os.Getenv(envServer)
	server, err := exec.LookPath(cmp.Or(configuredServer, "rabbitmq-server"))
	if err != nil && configuredServer == "" {
		return installation{}, fmt.Errorf("%w: rabbitmq-server is not on PATH and %s is not set (scripts/test installs one)", ErrNoBroker, envServer)
	}
	if err == nil {
		server, err = filepath.Abs(server)
	}
	if err != nil {
		return installation{}, fmt.Errorf("%s: %w", envServer, err)
	}
	in := installation{bin: filepath.Dir(server)}
	if in.scripts, err = findScripts(server); err != nil {
		return installation{}, err
	}
	if s.plugin {
		in.plugins, err = findPlugin()
	}
	return in, err
}

// findScripts bypasses a package's wrapper script, which would change the user or working
// directory.
func findScripts(server string) (string, error) {
	target, err := filepath.EvalSymlinks(server)
	if err != nil {
		return "", err
	}
	for _, dir := range []string{".", "../lib/rabbitmq/bin", "../libexec"} {
		if script, err := filepath.EvalSymlinks(filepath.Join(filepath.Dir(target), dir, "rabbitmq-env")); err == nil {
			return filepath.Dir(script), nil
		}
	}
	return "", fmt.Errorf("%s is not part of a RabbitMQ installation: rabbitmq-env is not in its directory, ../lib/rabbitmq/bin or ../libexec", server)
}

func findPlugin() (string, error) {
	dir := os.Getenv(envPlugins)
	if dir == "" {
		return "", fmt.Errorf("%w: set %s to a directory that contains %s", ErrNoPlugin, envPlugins, pluginName)
	}
	if found, _ := filepath.Glob(filepath.Join(dir, pluginName+"*")); len(found) == 0 {
		return "", fmt.Errorf("%s: %s does not contain %s", envPlugins, dir, pluginName)
	}
	return filepath.Abs(dir)
}

// getSearchPath returns a PATH that prefers the installation's own Erlang.
func (in installation) getSearchPath() string {
	return in.bin + string(os.PathListSeparator) + os.Getenv("PATH")
}

// getPluginPath returns the broker's plugin directory, followed by that of the delayed-message
// plugin.
func (in installation) getPluginPath() string {
	path := filepath.Join(in.scripts, "..", "plugins")
	if in.plugins != "" {
		path += string(os.PathListSeparator) + in.plugins
	}
	return path
}
