package delayq_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const modulePath = "github.com/delayq/delayq"

// allowedImports maps the directory of each package in this module to the packages
// of this module that its non-test files may import. An import is written as the
// last element of its path, so the root package is "delayq".
var allowedImports = map[string]string{
	".":          "clocks cron handlerctx wait",
	"memory":     "delayq clocks driver duequeue lease lifecycle param",
	"sqlite":     "delayq database driver duequeue handlerctx param store wait",
	"rabbit":     "delayq backend reconnect topology transport",
	"plugin":     "delayq backend reconnect topology transport",
	"telemetry":  "delayq handlerctx",
	"httpapi":    "delayq dashboard driver jsonmessage",
	"delayqtest": "delayq memory",
	"cmd/delayq": "delayq admin bridge diagnosis driver httpapi jsonmessage lifecycle memory plugin rabbit sqlite telemetry topology transport",

	"internal/bridge":      "delayq lifecycle reconnect telemetry topology transport",
	"internal/clocks":      "",
	"internal/dashboard":   "",
	"internal/cron":        "zone",
	"internal/diagnosis":   "delayq",
	"internal/driver":      "delayq param handlerctx",
	"internal/duequeue":    "",
	"internal/handlerctx":  "",
	"internal/header":      "",
	"internal/jsonmessage": "delayq zone",
	"internal/lease":       "",
	"internal/lifecycle":   "delayq cron",
	"internal/management":  "delayq topology",
	"internal/param":       "delayq",
	"internal/simbroker":   "transport",
	"internal/testnode":    "transport",
	"internal/wait":        "",
	"internal/zone":        "",

	"internal/sqlite/admin":    "delayq database diagnosis driver sqlite store wait",
	"internal/sqlite/database": "delayq handlerctx store wait",
	"internal/sqlite/store":    "delayq driver header lifecycle",

	"internal/amqp/admin": "delayq bridge diagnosis keystream management plugin rabbit restore stall topology transport",
	"internal/amqp/backend": "delayq browser consumer control driver inspector keystream pool producer publisher reconnect " +
		"recovery renewal restore stall topology transport wait wire",
	"internal/amqp/browser":     "delayq control driver keyindex keystream reconnect restore topology transport wait wire",
	"internal/amqp/consumer":    "delayq duequeue flowcontrol keyindex lease lifecycle quarantine reconnect topology transport wait wire",
	"internal/amqp/control":     "publisher topology transport wait wire",
	"internal/amqp/flowcontrol": "",
	"internal/amqp/inspector":   "delayq control flowcontrol reconnect topology transport wire",
	"internal/amqp/keyindex":    "wire",
	"internal/amqp/keystream":   "delayq control keyindex legacyindex publisher reconnect streamlog topology transport wait wire",
	"internal/amqp/legacyindex": "keyindex wire",
	"internal/amqp/pool":        "transport",
	"internal/amqp/producer":    "delayq header keyindex keystream lifecycle publisher topology wire",
	"internal/amqp/publisher":   "delayq reconnect topology transport wait wire",
	"internal/amqp/quarantine":  "delayq",
	"internal/amqp/reconnect":   "delayq pool transport",
	"internal/amqp/recovery":    "keyindex keystream reconnect topology transport wait wire",
	"internal/amqp/renewal":     "control flowcontrol publisher reconnect topology transport wait wire",
	"internal/amqp/restore":     "delayq control publisher reconnect topology transport wait wire",
	"internal/amqp/stall":       "delayq control publisher reconnect topology transport wait wire",
	"internal/amqp/streamlog":   "delayq keyindex publisher reconnect topology transport wait wire",
	"internal/amqp/topology":    "delayq driver legacyindex param reconnect transport",
	"internal/amqp/transport":   "wait",
	"internal/amqp/wire":        "delayq header",

	"examples/daily-digest":   "delayq memory plugin rabbit",
	"examples/email-retry":    "delayq memory plugin rabbit",
	"examples/prometheus":     "delayq memory plugin rabbit telemetry",
	"examples/scheduled-push": "delayq memory plugin rabbit",
	"examples/webhooks":       "delayq memory plugin rabbit",
	"examples/unpaid-order":   "delayq memory plugin rabbit",
}

// readModuleImports returns the imports from this module, by package directory. It
// parses the files because go list omits those for other platforms, and because
// the test cache does not track files that a subprocess reads.
func readModuleImports(t *testing.T) map[string][]string {
	t.Helper()
	imports := map[string][]string{}
	require.NoError(t, fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			if _, err := os.Stat(path.Join(name, "go.mod")); err == nil || entry.Name() == "testdata" || name == "node_modules" || entry.Name()[0] == '.' {
				return fs.SkipDir
			}
			return nil
		}
		if path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		packageImports := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			if importPath := strings.Trim(spec.Path.Value, "\"`"); strings.HasPrefix(importPath+"/", modulePath+"/") {
				packageImports = append(packageImports, importPath)
			}
		}
		imports[path.Dir(name)] = packageImports
		return nil
	}))
	return imports
}

func TestImportGraph(t *testing.T) {
	imports := readModuleImports(t)
	require.ElementsMatch(t, slices.Collect(maps.Keys(allowedImports)), slices.Collect(maps.Keys(imports)),
		"allowedImports (A) must list exactly the packages of the module (B)")
	for directory, importPaths := range imports {
		for _, importPath := range importPaths {
			assert.Contains(t, strings.Fields(allowedImports[directory]), path.Base(importPath), "%s may not import %s", directory, importPath)
		}
	}
}

// The driver's generated code is valid only with the libc for which it was generated.
func TestSQLiteDriverHasItsOwnLibcVersion(t *testing.T) {
	runGo := func(args ...string) string {
		output, err := exec.CommandContext(t.Context(), "go", args...).Output()
		require.NoError(t, err)
		return strings.TrimSpace(string(output))
	}
	driverModule, err := os.ReadFile(runGo("list", "-m", "-f", "{{.GoMod}}", "modernc.org/sqlite"))
	require.NoError(t, err)
	require.Regexp(t, regexp.QuoteMeta(runGo("list", "-m", "modernc.org/libc"))+`\s`, string(driverModule))
}

func TestOptionalDependenciesAreNotLinked(t *testing.T) {
	for pkg, forbiddenNames := range map[string][]string{
		".":         {"amqp", "opentelemetry", "sqlite", "modernc"},
		"./memory":  {"amqp", "opentelemetry", "sqlite", "modernc"},
		"./httpapi": {"amqp", "opentelemetry", "sqlite", "modernc"},
		"./sqlite":  {"amqp", "opentelemetry"},
		"./rabbit":  {"opentelemetry", "sqlite", "modernc"},
		"./plugin":  {"opentelemetry", "sqlite", "modernc"},
	} {
		output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).CombinedOutput()
		require.NoError(t, err, "%s", output)
		dependencies := strings.Fields(string(output))
		require.Contains(t, dependencies, modulePath)
		for _, dependency := range dependencies {
			for _, name := range forbiddenNames {
				assert.NotContains(t, dependency, name, "%s must not link it", pkg)
			}
		}
	}
}
