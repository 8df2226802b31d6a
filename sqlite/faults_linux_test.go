package sqlite_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/sqlite"
)

// A limit on file sizes fails writes as a full disk does, and needs no privilege. The test
// runs in a child process whose output is a pipe, because the limit also applies to go test's files.
func TestFailingWrites(t *testing.T) {
	const envChild = "DELAYQ_TEST_CHILD"
	if os.Getenv(envChild) == "" {
		executable, err := os.Executable()
		require.NoError(t, err)
		child := exec.CommandContext(t.Context(), executable, "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), envChild+"=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name())
		return
	}
	var original syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &original))
	runInBubble(t, func(t *testing.T, path string) {
		checkOutage(t, path, "full disk", func() func() {
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 0, Max: original.Max}))
			return func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &original)) }
		})
	})
}

// dropPrivileges makes file permissions apply until the end of t. It changes the whole process.
func dropPrivileges(t *testing.T) {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return
	}
	t.Setenv("TMPDIR", "/tmp") // root's own may be inaccessible
	if err := syscall.Seteuid(nobody); err != nil {
		t.Skip("root ignores file permissions, and seteuid failed:", err)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Seteuid(0)) })
}

func TestReadOnlyFile(t *testing.T) {
	dropPrivileges(t)
	cfg := sqlite.Config{Path: newPath(t)}
	for _, target := range []string{cfg.Path, filepath.Dir(cfg.Path)} {
		q := openQueue(t, cfg)
		scheduleKeys(t, q, "confirmed")
		require.NoError(t, q.Close())

		require.NoError(t, os.Chmod(target, 0o500))
		_, err := sqlite.Open(t.Context(), cfg)
		require.NoError(t, os.Chmod(target, 0o700))
		require.ErrorContains(t, err, "read-only")
		q = openQueue(t, cfg)
		require.Equal(t, []string{"confirmed"}, listKeys(t, q))
		require.NoError(t, q.Close())
	}
}

func TestHandleWorksOnceFileIsWritable(t *testing.T) {
	dropPrivileges(t)
	path := newPath(t)
	q := openQueue(t, sqlite.Config{Path: path})
	scheduleKeys(t, q, "confirmed")
	require.NoError(t, q.Close())

	q = openQueue(t, sqlite.Config{Path: path, MustExist: true}) // it has no connection for writes yet
	require.NoError(t, os.Chmod(path, 0o400))
	require.ErrorContains(t, q.Schedule(t.Context(), delayq.Message{Key: "refused"}), "read-only")
	require.NoError(t, os.Chmod(path, 0o600))
	scheduleKeys(t, q, "new")
	require.Equal(t, []string{"confirmed", "new"}, listKeys(t, q))
}

func TestInaccessibleDirectory(t *testing.T) {
	dropPrivileges(t)
	runInBubble(t, func(t *testing.T, path string) {
		checkOutage(t, path, "permission denied", func() func() {
			require.NoError(t, os.Chmod(filepath.Dir(path), 0))
			return func() { require.NoError(t, os.Chmod(filepath.Dir(path), 0o700)) }
		})
	})
}
