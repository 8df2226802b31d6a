package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// formatTime returns t in local time if stdout is a terminal, and otherwise as RFC 3339 in t's own zone.
// Every time flag accepts both formats.
func (a *app) formatTime(t time.Time) string {
	if a.terminalZone != nil {
		return t.In(a.terminalZone).Format(time.DateTime + " -07:00")
	}
	return t.Format(time.RFC3339)
}

// formatListEntry returns several lines for a dead letter, and one for a live message.
func (a *app) formatListEntry(m delayq.MessageInfo) string {
	const maxDeadBodyRunes, maxLiveBodyRunes = 200, 60
	if m.State == delayq.StateDead {
		return a.formatMessage(m, maxDeadBodyRunes)
	}
	line := fmt.Sprintf("%s  %-9s  %s", a.formatTime(m.Due), m.State, jsonmessage.FormatPrintable(m.Key))
	if m.Type != "" {
		line += fmt.Sprintf("  type=%q", m.Type)
	}
	if m.Cron != "" {
		line += fmt.Sprintf("  cron=%q", m.Cron)
	}
	return line + "  " + formatBody(m.Body, maxLiveBodyRunes)
}

// listNextOccurrences returns nothing unless m is a live schedule that this release can evaluate.
func listNextOccurrences(m delayq.MessageInfo) []time.Time {
	const count = 5
	if m.State == delayq.StateDead {
		return nil
	}
	times, _ := m.NextOccurrences(count)
	return times
}

// formatMessage returns a summary line and one row for each field of m.
func (a *app) formatMessage(m delayq.MessageInfo, maxBodyRunes int) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%v  attempt %d  due %s", m.ID, m.Attempt, a.formatTime(m.Due))
	if !m.DeadLetteredAt.IsZero() {
		fmt.Fprintf(&b, "  dead-lettered %s", a.formatTime(m.DeadLetteredAt))
	}
	writeRow := func(name, value string) { fmt.Fprintf(&b, "\n  %-6s  %s", name, jsonmessage.FormatPrintable(value)) }
	if m.State == delayq.StateDead {
		writeRow("reason", m.Reason)
	} else {
		writeRow("state", m.State.String())
	}
	if m.Key != "" {
		writeRow("key", m.Key)
	}
	if m.Type != "" {
		writeRow("type", m.Type)
	}
	if m.Cron != "" {
		writeRow("cron", m.Cron)
	}
	for _, due := range listNextOccurrences(m) {
		writeRow("next", a.formatTime(due))
	}
	for _, name := range slices.Sorted(maps.Keys(m.Header)) {
		writeRow("header", name+"="+m.Header[name])
	}
	writeRow("body", formatBody(m.Body, maxBodyRunes))
	return b.String()
}

// formatBody escapes body, and truncates it to maxRunes.
func formatBody(body []byte, maxRunes int) string {
	text, runeCount := string(body), 0
	for index := range text {
		if runeCount++; runeCount > maxRunes {
			return fmt.Sprintf("%s... (%s)", jsonmessage.FormatPrintable(text[:index]), formatQuantity(len(body), "byte"))
		}
	}
	return jsonmessage.FormatPrintable(text)
}
