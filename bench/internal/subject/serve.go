package subject

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Server is a "delayq serve" process, with a client for it.
type Server struct {
	*httpClient
	process   *exec.Cmd
	directory string
}

// StartServer builds the command, and serves the queue "default" at queueURL on a free loopback port.
func StartServer(ctx context.Context, queueURL string) (*Server, error) {
	return startServer(ctx, queueURL, newStandardTransport)
}

func startServer(ctx context.Context, queueURL string, newTransport transportBuilder) (_ *Server, err error) {
	s := &Server{}
	if s.directory, err = os.MkdirTemp("", "delayq-bench-serve-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	program := filepath.Join(s.directory, "delayq")
	if err := buildCommand(ctx, program); err != nil {
		return nil, err
	}
	token := rand.Text()
	process := exec.Command(program, "serve", "--json", "--listen", "127.0.0.1:0", "--url", queueURL)
	process.Env, process.Stderr = []string{"DELAYQ_TOKEN=" + token}, os.Stderr
	stdout, err := process.StdoutPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return nil, err
	}
	s.process = process
	var started struct {
		URL string `json:"url"`
	}
	line, _ := bufio.NewReader(stdout).ReadBytes('\n') // an incomplete line fails to decode
	if err := json.Unmarshal(line, &started); err != nil {
		return nil, fmt.Errorf("delayq serve printed no address: %w", err)
	}
	s.httpClient = &httpClient{newTransport(strings.Trim(strings.TrimPrefix(started.URL, "http:"), "/"), token)}
	return s, nil
}

// buildCommand builds in delayq's own module, which has the command's dependencies.
func buildCommand(ctx context.Context, program string) error {
	directory, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/delayq/delayq").Output()
	if err != nil {
		return fmt.Errorf("find delayq's module, which needs the working directory to be in bench: %w", err)
	}
	output, err := exec.CommandContext(ctx, "go", "-C", strings.TrimSpace(string(directory)), "build", "-buildvcs=false", "-o", program, "./cmd/delayq").CombinedOutput()
	if err != nil {
		return fmt.Errorf("build cmd/delayq: %w: %s", err, output)
	}
	return nil
}

// PID returns the server's process ID.
func (s *Server) PID() int { return s.process.Process.Pid }

// Close stops the server and deletes its program.
func (s *Server) Close() (err error) {
	if s.httpClient != nil {
		s.transport.closeIdleConnections()
	}
	if s.process != nil {
		_ = s.process.Process.Signal(syscall.SIGTERM) // Wait reports a process that has failed
		err = s.process.Wait()
	}
	return errors.Join(err, os.RemoveAll(s.directory))
}

// servedFile is a queue in a temporary file that is used only through a Server.
type servedFile struct {
	*Server
	unsupportedMethods
	file temporaryFile
}

func (newTransport transportBuilder) open(ctx context.Context, _ string) (Subject, error) {
	file, err := newTemporaryFile()
	if err != nil {
		return nil, err
	}
	server, err := startServer(ctx, file.formatURL("sqlite", ""), newTransport)
	if err != nil {
		return nil, errors.Join(err, file.remove())
	}
	return &servedFile{Server: server, file: file}, nil
}

func (s *servedFile) Close() error { return errors.Join(s.Server.Close(), s.file.remove()) }
