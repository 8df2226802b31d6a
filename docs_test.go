package delayq_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readFiles returns the text of the repository's files that have one of the extensions, by path.
func readFiles(t *testing.T, extensions ...string) map[string]string {
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules"):
			return filepath.SkipDir
		case !entry.Type().IsRegular() || !slices.Contains(extensions, filepath.Ext(path)):
			return nil
		}
		text, err := os.ReadFile(path)
		all[path] = string(text)
		return err
	}))
	return all
}

// Each Go block is compiled as a separate package, in an overlay of the module.
func TestCodeInTheDocsCompiles(t *testing.T) {
	goBlock := regexp.MustCompile("(?s)```go\n(.*?)```")
	dir, overlay, args := t.TempDir(), map[string]string{}, []string{"build", "-o", os.DevNull, "-overlay"}
	args = append(args, filepath.Join(dir, "overlay.json"))
	for path, text := range readFiles(t, ".md") {
		for i, block := range goBlock.FindAllStringSubmatch(text, -1) {
			name := fmt.Sprintf("%s%d", strings.ReplaceAll(strings.TrimSuffix(path, ".md"), string(filepath.Separator), "-"), i+1)
			file := filepath.Join(dir, name+".go")
			require.NoError(t, os.WriteFile(file, []byte(block[1]), 0o600))
			overlay[filepath.Join("doccode", name, "code.go")] = file
			args = append(args, "./doccode/"+name)
		}
	}
	require.NotEmpty(t, overlay)
	config, err := json.Marshal(map[string]any{"Replace": overlay})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), config, 0o600))
	out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestLinksInTheDocsResolve(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	all := readFiles(t, ".md")
	for path, text := range all {
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			target := path
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, "in %s", path) //nolint:testifylint // report every broken link
			if m[2] != "" {
				var anchors []string
				for _, h := range heading.FindAllStringSubmatch(all[target], -1) {
					anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
				}
				assert.Contains(t, anchors, m[2], "%s links to %s", path, target)
			}
		}
	}
}

// Comments and error messages name pages by their path from the repository's root.
func TestPagesNamedInCodeExist(t *testing.T) {
	pagePath := regexp.MustCompile(`\bdocs/[\w/-]+\.md\b`)
	for path, text := range readFiles(t, ".go", ".ts", ".tsx", ".json", ".sh", ".mjs") {
		for _, page := range pagePath.FindAllString(text, -1) {
			assert.FileExists(t, page, "named in %s", path)
		}
	}
}
