package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq"
)

// deadLetterFilter selects the dead letters that meet every condition and have one of the IDs or keys,
// if any is given.
type deadLetterFilter struct {
	keys, headerPairs []string
	reason            string
	since, before     time.Time

	header  map[string]string
	matched map[string]bool // by describeID or describeKey
}

func describeID(id delayq.ID) string { return "the ID " + id.String() }
func describeKey(key string) string  { return fmt.Sprintf("the key %q", key) }

func (f *deadLetterFilter) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.keys, "key", nil, "only dead letters with this `key`; may be repeated")
	flags.StringVar(&f.reason, "reason", "", "only those whose reason contains this `text`")
	flags.StringArrayVarP(&f.headerPairs, "header", "H", nil, "only those with this header, as `name=value`; if repeated, all must match")
	flags.Var(newTimeFlag(&f.since, a.subtractFromNow), "since", "only those dead-lettered at or after this time, or this long ago")
	flags.Var(newTimeFlag(&f.before, a.subtractFromNow), "before", "only those dead-lettered before this time, or this long ago")
}

// parseArguments validates the flags and ids. It must precede the other methods.
func (f *deadLetterFilter) parseArguments(cmd *cobra.Command, ids []string) (err error) {
	// Otherwise `dead purge --all --reason "$UNSET"` would select every dead letter.
	if cmd.Flags().Changed("reason") && f.reason == "" {
		return newUsageError("--reason is empty")
	}
	if f.header, err = parseHeaderFlags(f.headerPairs); err != nil {
		return err
	}
	f.matched = map[string]bool{}
	for _, text := range ids {
		var id delayq.ID
		if err := id.UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("%w; to select by key, use --key", err)
		}
		f.matched[describeID(id)] = false
	}
	for _, key := range f.keys {
		f.matched[describeKey(key)] = false
	}
	return delayq.ValidateKeys(f.keys...)
}

func (f *deadLetterFilter) hasIdentifiers() bool { return len(f.matched) > 0 }

func (f *deadLetterFilter) hasConditions() bool {
	return f.reason != "" || len(f.header) > 0 || !f.since.IsZero() || !f.before.IsZero()
}

func (f *deadLetterFilter) meetsConditions(m delayq.MessageInfo) bool {
	for name, expected := range f.header {
		if actual, found := m.Header[name]; !found || actual != expected {
			return false
		}
	}
	return strings.Contains(m.Reason, f.reason) && (f.since.IsZero() || !m.DeadLetteredAt.Before(f.since)) &&
		(f.before.IsZero() || m.DeadLetteredAt.Before(f.before))
}

// matches reports whether m is selected, and records its ID and key for checkAllMatched.
func (f *deadLetterFilter) matches(m delayq.MessageInfo) bool {
	if !f.meetsConditions(m) {
		return false
	}
	isMatch := !f.hasIdentifiers()
	for _, name := range []string{describeID(m.ID), describeKey(m.Key)} {
		if _, isSelected := f.matched[name]; isSelected {
			f.matched[name], isMatch = true, true
		}
	}
	return isMatch
}

// checkAllMatched returns an error that names each ID and key that selected no dead letter.
func (f *deadLetterFilter) checkAllMatched() error {
	missing := slices.DeleteFunc(slices.Sorted(maps.Keys(f.matched)), func(name string) bool { return f.matched[name] })
	if len(missing) == 0 {
		return nil
	}
	subject := "dead message"
	if f.hasConditions() {
		subject += " that matches the filters"
	}
	return newExitError(exitNotFound, "no %s has %s", subject, strings.Join(missing, ", or "))
}
