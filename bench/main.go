// Command bench compares delayq's backends with their peers, and prints each
// result as a ratio against its goal. See docs/benchmarks.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/delayq/delayq/bench/internal/report"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if os.Getenv(childVariable) != "" {
		err = runChild(ctx, os.Stdin, os.Stdout)
	} else {
		context.AfterFunc(ctx, stop) // a second interrupt does not wait for the clean-up
		err = runBenchmarks(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runBenchmarks(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	o, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	tasks, err := o.planTasks()
	if err != nil {
		return err
	}
	if o.list {
		printTasks(stdout, tasks)
		return nil
	}
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return fmt.Errorf("-out: %w", err)
	}
	if o.profileDirectory != "" {
		if err := os.MkdirAll(o.profileDirectory, 0o755); err != nil {
			return fmt.Errorf("-cpuprofile: %w", err)
		}
	}

	servers := newServers(stderr)
	defer func() { err = errors.Join(err, servers.close()) }()
	if err := servers.start(ctx, o.url, o.pluginURL, tasks); err != nil {
		return err
	}
	r := &report.Report{Started: time.Now(), Machine: describeMachine(), Notes: servers.notes}
	if tasks = slices.DeleteFunc(tasks, func(t task) bool { return !servers.isAvailable(t.requirement()) }); len(tasks) == 0 {
		return errors.New("none of the selected subjects can run on this machine")
	}

	failure := measureAll(ctx, tasks, servers, o.profileDirectory, r, stderr)
	r.EvaluateGoals(goals)
	fmt.Fprint(stdout, r)
	if err := r.Save(o.out); err != nil {
		return err
	}
	fmt.Fprintln(stdout, "\nThe JSON and the charts are in", o.out)
	if o.goals {
		return errors.Join(failure, r.CheckGoals())
	}
	return failure
}

// measureAll continues after a failed run. After an interrupt, r contains the completed runs.
func measureAll(ctx context.Context, tasks []task, servers *servers, profileDirectory string, r *report.Report, stderr io.Writer) error {
	bar := progressbar.NewOptions(len(tasks), progressbar.OptionSetWriter(stderr), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20), progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(true))
	defer fmt.Fprintln(stderr)
	failed := 0
	for _, t := range tasks {
		bar.Describe(fmt.Sprintf("%-40s", t.row.Scenario+" "+t.row.Subject))
		sample, err := measureInChild(ctx, t, servers.byRequirement[t.requirement()], profileDirectory)
		if ctx.Err() != nil {
			return errors.Join(errors.New("interrupted"), err)
		}
		if t.round == 0 {
			r.Rows = append(r.Rows, t.row)
		}
		if err != nil {
			t.row.Errors = append(t.row.Errors, err.Error())
			failed++
		} else {
			t.row.Add(sample)
		}
		_ = bar.Add(1)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d runs failed", failed, len(tasks))
	}
	return nil
}

func describeMachine() string {
	text := fmt.Sprintf("%s %s/%s, %d CPUs", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if cpus, _ := cpu.Info(); len(cpus) > 0 {
		text += ", " + cpus[0].ModelName
	}
	if memory, err := mem.VirtualMemory(); err == nil {
		text += ", " + humanize.IBytes(memory.Total)
	}
	return text
}
