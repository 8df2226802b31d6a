package sqlite_test

import (
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/delayq/delayq/delayqtest"
)

func openOnNewFile(t testing.TB, clk clock.Clock) delayqtest.Opener {
	return delayqtest.URL(formatURL(newPath(t)))(t, clk)
}

var strictOptions = []delayqtest.Option{
	delayqtest.RequireExactErrors(), delayqtest.RequireCounts(delayqtest.CountWaiting, delayqtest.CountReady, delayqtest.CountDead),
}

func TestConformance(t *testing.T) { delayqtest.Run(t, openOnNewFile, strictOptions...) }

// All cases share one file, so they also test its queues' independence.
func TestConformanceInRealTime(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits in real time")
	}
	delayqtest.RunRealTime(t, delayqtest.URL(formatURL(newPath(t))), strictOptions...)
}
