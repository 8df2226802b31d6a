package cron

import (
	"archive/zip"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/zone"
)

// pattern is an expression and its meaning, which is generated with it and not parsed.
type pattern struct {
	expression   string
	followsClock bool
	matches      func(wallTime time.Time) bool
}

// generateField returns a field whose values are from 0 to size-1, and are likely to be close to near.
func generateField(rng *rand.Rand, size, near int) (text string, matches func(int) bool) {
	value := (near + size + rng.IntN(4) - 2) % size
	other, step := rng.IntN(size), 2+rng.IntN(size/3)
	switch rng.IntN(6) {
	case 0:
		return "*", func(int) bool { return true }
	case 1:
		return fmt.Sprintf("*/%d", step), func(n int) bool { return n%step == 0 }
	case 2:
		return fmt.Sprintf("%d,%d", value, other), func(n int) bool { return n == value || n == other }
	case 3:
		last := min(value+2, size-1)
		return fmt.Sprintf("%d-%d", value, last), func(n int) bool { return value <= n && n <= last }
	}
	return fmt.Sprint(value), func(n int) bool { return n == value }
}

func generatePattern(rng *rand.Rand, near time.Time) pattern {
	minuteText, matchesMinute := generateField(rng, 60, 15*rng.IntN(4))
	hourText, matchesHour := generateField(rng, 24, near.Hour())
	day, weekday := near.Day(), time.Weekday(rng.IntN(7))
	dayText, matchesDay := "* * *", func(time.Time) bool { return true }
	switch rng.IntN(6) {
	case 0:
		dayText, matchesDay = fmt.Sprintf("%d %d *", day, near.Month()), func(t time.Time) bool { return t.Day() == day && t.Month() == near.Month() }
	case 1:
		dayText, matchesDay = fmt.Sprintf("%d * %.3s", day, weekday), func(t time.Time) bool { return t.Day() == day || t.Weekday() == weekday }
	}
	return pattern{
		expression:   fmt.Sprintf("CRON_TZ=%s %s %s %s", near.Location(), minuteText, hourText, dayText),
		followsClock: hourText[0] == '*',
		matches:      func(t time.Time) bool { return matchesMinute(t.Minute()) && matchesHour(t.Hour()) && matchesDay(t) },
	}
}

// listReferenceInstants reads the zone's clock at each minute after start, up to end.
func listReferenceInstants(p pattern, start, end time.Time) (instants []time.Time) {
	readClock := func(t time.Time) time.Time {
		_, offset := t.Zone()
		return time.Unix(t.Unix()+int64(offset), 0).UTC()
	}
	highestReading := readClock(start)
	for t := start.Add(time.Minute); !t.After(end); t = t.Add(time.Minute) {
		reading := readClock(t)
		isInstant := p.followsClock && p.matches(reading)
		for !p.followsClock && highestReading.Before(reading) {
			highestReading = highestReading.Add(time.Minute)
			isInstant = isInstant || p.matches(highestReading)
		}
		if isInstant {
			instants = append(instants, t)
		}
	}
	return instants
}

// compareAround compares a random expression with the reference for 3 hours on each side of center.
func compareAround(t *testing.T, rng *rand.Rand, center time.Time) (instantCount int) {
	const radius = 3 * time.Hour
	p, start, end := generatePattern(rng, center), center.Add(-radius), center.Add(radius)
	schedule, err := Parse(p.expression)
	require.NoError(t, err, p.expression)
	instants := listReferenceInstants(p, start, end)
	// Each instant follows the one before, and so does a random time, which can be in a repeated hour.
	queries := append([]time.Time{start}, instants...)
	for range 8 {
		queries = append(queries, start.Add(time.Duration(rng.Int64N(int64(2*radius)))))
	}
	for _, after := range queries {
		index, found := slices.BinarySearchFunc(instants, after, time.Time.Compare)
		if found {
			index++
		}
		actual := schedule.FindNext(after, after)
		if (index < len(instants) && !actual.Equal(instants[index])) || (index == len(instants) && !actual.After(end)) {
			t.Fatalf("%q after %v: FindNext is %v, and the reference until %v is %v", p.expression, after, actual, end, instants[index:])
		}
	}
	if len(instants) > 0 {
		index := rng.IntN(len(instants))
		require.Equal(t, instants[index].Unix(), schedule.FindLatest(instants[0], instants[index].Add(time.Duration(rng.IntN(60))*time.Second)).Unix(), p.expression)
	}
	return len(instants)
}

func listZones(t *testing.T) (zones []*time.Location) {
	goRoot, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	require.NoError(t, err)
	archive, err := zip.OpenReader(filepath.Join(strings.TrimSpace(string(goRoot)), "lib", "time", "zoneinfo.zip"))
	require.NoError(t, err)
	defer archive.Close()
	for _, file := range archive.File {
		location, err := zone.LoadLocation(file.Name)
		if err == nil {
			zones = append(zones, location)
		} else {
			require.Equal(t, strings.ToUpper(file.Name), file.Name, "only abbreviations are rejected")
		}
	}
	return zones
}

func TestInstantsMatchTheReferenceInEveryZone(t *testing.T) {
	rng, zones := rand.New(rand.NewPCG(1, 2)), listZones(t)
	transitionCount, instantCount := 0, 0
	for _, location := range zones {
		day := time.Date(2021, time.January, 1, 0, 0, 0, 0, time.UTC).In(location)
		instantCount += compareAround(t, rng, day)
		for ; day.Year() < 2031; day = day.Add(7 * 24 * time.Hour) {
			_, offset := day.Zone()
			if _, nextOffset := day.Add(7 * 24 * time.Hour).Zone(); nextOffset == offset {
				continue
			}
			transition, _ := day.Add(7 * 24 * time.Hour).ZoneBounds()
			transitionCount++
			for range 2 {
				instantCount += compareAround(t, rng, transition)
			}
		}
	}
	t.Logf("%d zones, %d transitions, %d instants", len(zones), transitionCount, instantCount)
	require.Greater(t, len(zones), 500)
	require.Greater(t, transitionCount, 3000)
	require.Greater(t, instantCount, 10*transitionCount)
}

func TestInstantsMatchTheReferenceAtUnusualTimes(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for name, center := range map[string]string{
		"Pacific/Apia":     "2011-12-30T10:00:00Z", // a whole day is skipped
		"America/St_Johns": "2010-11-07T02:31:00Z", // the clock goes back across midnight
		"Europe/Berlin":    "2040-12-31T00:00:00Z", // the last day of a leap year that follows the stored transitions
		"Europe/London":    "2041-01-01T00:00:00Z",
	} {
		location, err := zone.LoadLocation(name)
		require.NoError(t, err)
		instant, err := time.Parse(time.RFC3339, center)
		require.NoError(t, err)
		for range 200 {
			compareAround(t, rng, instant.In(location))
		}
	}
}
