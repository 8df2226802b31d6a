package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/delayq/delayq/bench/internal/measure"
	"github.com/delayq/delayq/bench/internal/report"
	"github.com/delayq/delayq/bench/internal/subject"
)

type options struct {
	url, pluginURL, out, profileDirectory string
	run                                   *regexp.Regexp
	only                                  []string
	full, goals, list                     bool
	repeat                                int
	size                                  size
}

// parseFlags writes help to w, and leaves its error for the caller to print.
func parseFlags(args []string, w io.Writer) (*options, error) {
	o := &options{}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.url, "url", "", "measure on the broker at this amqp:// or amqps:// `URL`, instead of a private node")
	flags.StringVar(&o.pluginURL, "plugin-url", "", "run the subjects that need the delayed-message plugin on the broker at this `URL`")
	flags.StringVar(&o.out, "out", "results", "`directory` for the JSON and the charts")
	flags.StringVar(&o.profileDirectory, "cpuprofile", "", "write a CPU profile of each run into this `directory`")
	flags.BoolVar(&o.full, "full", false, "run every scenario, at the size that the goals are defined for")
	flags.BoolVar(&o.goals, "goals", false, "run only the scenarios and subjects that a goal needs, and exit with status 1 if a goal is missed")
	flags.BoolVar(&o.list, "list", false, "list what would run, and stop")
	flags.IntVar(&o.repeat, "repeat", 0, "runs of each measurement (default 3 for short ones, 1 for long ones)")
	flags.IntVar(&o.size.count, "count", 0, "messages or live keys in the scenarios that have a count; finished operations scale with it")
	flags.IntVar(&o.size.rate, "rate", 0, "messages a second in paced scenarios, and the first probe of broker/max-rate")
	flags.DurationVar(&o.size.duration, "duration", 0, "how long paced scenarios offer load")
	flags.Func("run", "run the scenarios whose names match this `regexp`", func(s string) (err error) {
		o.run, err = regexp.Compile(s)
		return err
	})
	names := strings.Join(slices.Sorted(maps.Keys(subject.Kinds)), ", ")
	flags.Func("only", "run only these comma-separated `subjects`: "+names, func(s string) error {
		for name := range strings.SplitSeq(s, ",") {
			if _, ok := subject.Kinds[name]; !ok {
				return fmt.Errorf("no subject is named %q: use %s", name, names)
			}
			o.only = append(o.only, name)
		}
		return nil
	})
	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(w)
		flags.Usage()
	case err != nil:
	case flags.NArg() > 0:
		err = errors.New("only flags are accepted: select scenarios with -run, and a broker with -url")
	case min(o.repeat, o.size.count, o.size.rate, int(o.size.duration)) < 0:
		err = errors.New("-repeat, -count, -rate and -duration cannot be negative")
	}
	return o, err
}

// task is one run of one row.
type task struct {
	row   *report.Row
	round int
}

func (t task) requirement() subject.Requirement {
	if t.row.Workload.Driver == measure.Hops {
		return subject.NoServer
	}
	return subject.Kinds[t.row.Subject].Requirement
}

// planTasks lists the runs. Subjects are interleaved, so that a change in machine speed affects all of
// them equally.
func (o *options) planTasks() ([]task, error) {
	var tasks []task
	for _, s := range scenarios {
		if o.run != nil && !o.run.MatchString(s.name) || o.run == nil && s.extra && !o.full && !o.goals {
			continue
		}
		w := s.full
		if !o.full {
			w = s.quick.apply(w)
		}
		w = o.size.apply(w)
		// The initial rate of a search does not affect its result.
		goalWorkload := s.full
		if w.Driver == measure.MaxRate {
			goalWorkload.Rate = w.Rate
		}
		var rows []*report.Row
		for _, name := range s.subjects {
			if (o.only == nil || slices.Contains(o.only, name)) && (!o.goals || isRequiredByGoal(s.name, name)) {
				rows = append(rows, &report.Row{Scenario: s.name, Subject: name, Workload: w, Resized: w != goalWorkload})
			}
		}
		for round := range cmp.Or(o.repeat, s.repeat, 1) {
			for _, row := range rows {
				tasks = append(tasks, task{row, round})
			}
		}
	}
	if tasks == nil {
		return nil, errors.New("no scenario matches -run, -only and -goals together: see -full -list")
	}
	return tasks, nil
}

func printTasks(w io.Writer, tasks []task) {
	scenario := ""
	for _, t := range tasks {
		if t.row.Scenario != scenario {
			scenario = t.row.Scenario
			fmt.Fprintf(w, "%s: %v\n", scenario, t.row.Workload)
		}
		if t.round == 0 {
			fmt.Fprintln(w, "   ", t.row.Subject)
		}
	}
}
