package upgradetest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/testnode"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

const (
	// releasedCommit is the last commit that wrote to topology 1.
	releasedCommit = "723a7cf806381e392eb18ed138831fafe64dafbe"
	repositoryRoot = "../.."
)

var (
	buildDirectory          string
	releasedCLI, currentCLI cli
	sharedNode              *testnode.Node
)

func TestMain(m *testing.M) {
	// The tests mostly wait for due times, so all of them run at once by default.
	_ = flag.Set("test.parallel", "32")
	m.Run()
	if sharedNode != nil {
		_ = sharedNode.Close()
	}
	_ = os.RemoveAll(buildDirectory)
}

func runTool(directory, name string, args ...string) error {
	command := exec.Command(name, args...)
	command.Dir = directory
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, output)
	}
	return nil
}

var findReleasedCommit = sync.OnceValue(func() error {
	return runTool(repositoryRoot, "git", "cat-file", "-e", releasedCommit+"^{commit}")
})

func buildCLIs() (err error) {
	if buildDirectory, err = os.MkdirTemp("", "delayq-upgrade-"); err != nil {
		return err
	}
	archive := filepath.Join(buildDirectory, "source.tar")
	releasedCLI, currentCLI = cli(filepath.Join(buildDirectory, "released")), cli(filepath.Join(buildDirectory, "current"))
	for _, step := range [][]string{
		{repositoryRoot, "git", "archive", "--prefix=source/", "--output", archive, releasedCommit},
		{buildDirectory, "tar", "-xf", archive},
		{filepath.Join(buildDirectory, "source"), "go", "build", "-buildvcs=false", "-o", string(releasedCLI), "./cmd/delayq"},
		{repositoryRoot, "go", "build", "-buildvcs=false", "-o", string(currentCLI), "./cmd/delayq"},
	} {
		if err := runTool(step[0], step[1], step[2:]...); err != nil {
			return err
		}
	}
	return nil
}

func launchSharedNode() (err error) {
	var options []testnode.Option
	if testnode.Available(testnode.WithPlugin()) == nil {
		options = append(options, testnode.WithPlugin())
	}
	sharedNode, err = testnode.Launch(context.Background(), options...)
	return err
}

var setUpOnce = sync.OnceValue(func() error {
	buildResult := make(chan error)
	go func() { buildResult <- buildCLIs() }()
	return errors.Join(launchSharedNode(), <-buildResult)
})

const (
	rabbitScheme = "amqp"
	pluginScheme = "amqp+plugin"
)

// setUpTest makes t parallel, starts the node, builds both command lines, and
// returns a queue name that only t uses. releasedScheme selects the released code's backend.
func setUpTest(t *testing.T, releasedScheme string) (queueName string) {
	t.Helper()
	t.Parallel()
	testnode.Require(t)
	if releasedScheme == pluginScheme {
		testnode.Require(t, testnode.WithPlugin())
	}
	if err := findReleasedCommit(); err != nil {
		reason := fmt.Sprintf("commit %s is absent; run in a Git clone with full history (git fetch --unshallow): %v", releasedCommit, err)
		if os.Getenv("DELAYQ_TEST_REQUIRE_BROKER") == "1" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	require.NoError(t, setUpOnce())
	return fmt.Sprintf("%s-%d", strings.ReplaceAll(t.Name(), "/", "-"), queueCount.Add(1))
}

var queueCount atomic.Int32

// formatURL returns the URL of a queue on the shared node. An empty queueName leaves the parameter out.
func formatURL(scheme, queueName string) string {
	url := scheme + "://guest:guest@" + sharedNode.Addr() + "/?connection_timeout=30000"
	if queueName != "" {
		url += "&queue=" + queueName
	}
	return url
}

// upgradePath is the backend before and after an upgrade.
type upgradePath struct{ releasedScheme, currentScheme string }

var upgradePaths = map[string]upgradePath{
	"rabbit":           {rabbitScheme, rabbitScheme},
	"plugin":           {pluginScheme, pluginScheme},
	"plugin_to_rabbit": {pluginScheme, rabbitScheme},
}

// fixture is one queue, as the released and the current code address it.
type fixture struct {
	upgradePath
	queueName, releasedURL, currentURL string
}

func newFixture(t *testing.T, path upgradePath) fixture {
	t.Helper()
	name := setUpTest(t, path.releasedScheme)
	return fixture{path, name, formatURL(path.releasedScheme, name), formatURL(path.currentScheme, name)}
}

func runOnUpgradePaths(t *testing.T, test func(*testing.T, fixture)) {
	t.Parallel()
	for name, path := range upgradePaths {
		t.Run(name, func(t *testing.T) { test(t, newFixture(t, path)) })
	}
}
