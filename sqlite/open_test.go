package sqlite_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

func listFileNames(t *testing.T, directory string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(directory)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Each form of the path must name one file, which holds everything after the last Close.
func TestPathsWithReservedCharacters(t *testing.T) {
	for _, name := range []string{"a b.db", "a?mode=memory", "a#b.db", "100%.db", "a%20b.db", "a@b.db", "a+b&c=é.db"} {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			t.Chdir(directory)
			q := openQueue(t, sqlite.Config{Path: name})
			scheduleKeys(t, q, "a")
			require.NoError(t, q.Close())

			relativeURL := "sqlite:" + strings.NewReplacer("%", "%25", "?", "%3F", "#", "%23").Replace(name)
			for _, rawURL := range []string{formatURL(filepath.Join(directory, name)), relativeURL} {
				reopened, err := delayq.Open(t.Context(), rawURL+"?declare=false")
				require.NoError(t, err, rawURL)
				require.Equal(t, []string{"a"}, listKeys(t, reopened))
				require.NoError(t, reopened.Close())
			}
			require.Equal(t, []string{name}, listFileNames(t, directory))
		})
	}
}

func TestParseURL(t *testing.T) {
	cfg, err := sqlite.ParseURL("sqlite:data/a.db?queue=orders&ack_timeout=1m&lock_timeout=2s&declare=false")
	require.NoError(t, err)
	require.Equal(t, sqlite.Config{Path: "data/a.db", Queue: "orders", AckTimeout: time.Minute, LockTimeout: 2 * time.Second, MustExist: true}, cfg)
}

func TestInvalidURLsCreateNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, rawURL := range []string{
		"sqlite:", "sqlite://", "sqlite://a.db", "sqlite::memory:", "sqlite:100%.db", "sqlite:a#b.db", "sqlite:a%00b.db",
		"sqlite:a.db?_pragma=synchronous(0)", "sqlite:a.db?max_bytes=1", "sqlite:a.db?lock_timeout=-1s",
	} {
		_, err := delayq.Open(t.Context(), rawURL)
		require.ErrorIs(t, err, delayq.ErrInvalid, rawURL)
	}
	_, err := delayq.Open(t.Context(), "sqlite:a.db?declare=false")
	require.ErrorIs(t, err, sqlite.ErrNoQueue)
	require.Empty(t, listFileNames(t, "."))
}

func TestMissingDirectory(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "missing")
	cfg := sqlite.Config{Path: filepath.Join(directory, "queue.db")}
	_, err := sqlite.Open(t.Context(), cfg)
	require.ErrorIs(t, err, os.ErrNotExist)
	require.ErrorContains(t, err, "its directory is missing")
	require.ErrorContains(t, err, cfg.Path)

	require.NoError(t, os.Mkdir(directory, 0o700))
	scheduleKeys(t, openQueue(t, cfg), "a")
	_, err = sqlite.Open(t.Context(), sqlite.Config{Path: directory})
	require.ErrorContains(t, err, "the path is a directory")
}

// requireRefusedUnchanged requires that Open fails with expectedText, and changes nothing in the directory.
func requireRefusedUnchanged(t *testing.T, path, expectedText string) {
	t.Helper()
	expected, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, mustExist := range []bool{false, true} {
		_, err = sqlite.Open(t.Context(), sqlite.Config{Path: path, MustExist: mustExist})
		require.ErrorContains(t, err, expectedText)
		actual, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, expected, actual)
		require.Equal(t, []string{filepath.Base(path)}, listFileNames(t, filepath.Dir(path)))
	}
}

func TestFileThatIsNoDatabase(t *testing.T) {
	for _, content := range []string{"x", "notes\n", strings.Repeat("notes\n", 2000)} {
		path := newPath(t)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		requireRefusedUnchanged(t, path, "not a SQLite database")
	}
}
