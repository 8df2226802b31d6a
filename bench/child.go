package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"

	"github.com/delayq/delayq/bench/internal/measure"
)

// childVariable makes the program run the childRequest on its standard input.
const childVariable = "DELAYQ_BENCH_CHILD"

// childRequest is sent through a pipe, because it can contain a password.
type childRequest struct {
	Job     measure.Job
	Profile string
}

// measureInChild measures in a new process, so that no run inherits a heap or timers.
func measureInChild(ctx context.Context, t task, server measure.Server, profileDirectory string) (measure.Sample, error) {
	o := childRequest{Job: measure.Job{Workload: t.row.Workload, Subject: t.row.Subject, Server: server, Seed: uint64(t.round)}}
	if profileDirectory != "" {
		name := fmt.Sprintf("%s.%s.%d.prof", strings.ReplaceAll(t.row.Scenario, "/", "-"), t.row.Subject, t.round+1)
		o.Profile = filepath.Join(profileDirectory, name)
	}
	return sendChildRequest(ctx, o)
}

// sendChildRequest runs o in a new process, and waits for its result.
func sendChildRequest(ctx context.Context, o childRequest) (sample measure.Sample, err error) {
	input, err := json.Marshal(o)
	if err != nil {
		return sample, err
	}
	self, err := os.Executable()
	if err != nil {
		return sample, err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), childVariable+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &stdout, &stderr
	// An interrupt lets the child delete its broker objects.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	if err := cmd.Run(); err != nil {
		return sample, fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	err = json.Unmarshal(stdout.Bytes(), &sample)
	return sample, err
}

func runChild(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	var o childRequest
	if err := json.NewDecoder(stdin).Decode(&o); err != nil {
		return err
	}
	if o.Profile != "" {
		file, err := os.Create(o.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	o.Job.RunInChild = func(ctx context.Context, job measure.Job) (measure.Sample, error) {
		request := childRequest{Job: job}
		if o.Profile != "" {
			request.Profile = fmt.Sprintf("%s.%s.prof", strings.TrimSuffix(o.Profile, ".prof"), job.Driver)
		}
		return sendChildRequest(ctx, request)
	}
	sample, err := o.Job.Run(ctx)
	if err != nil {
		return err
	}
	return json.NewEncoder(stdout).Encode(sample)
}
