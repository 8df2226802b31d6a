package delayq

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDueIsNeverBeforeNow(t *testing.T) {
	now := time.Unix(1000, 0)
	for _, c := range []struct {
		msg      Message
		expected time.Duration
	}{
		{Message{}, 0},
		{Message{After: 1}, 1},
		{Message{After: math.MinInt64}, 0},
		{Message{At: now.Add(1)}, 1},
		{Message{At: now.Add(-time.Hour)}, 0},
	} {
		require.Equal(t, now.Add(c.expected), c.msg.Due(now), "%+v", c.msg)
	}
}

func TestValidateEnforcesEachLimitExactly(t *testing.T) {
	now := time.Unix(0, 0)
	for _, c := range []struct {
		expected   string
		newMessage func(n int) Message
	}{
		{"10 years", func(n int) Message { return Message{After: MaxDelay + time.Duration(n)} }},
		{"10 years", func(n int) Message { return Message{At: now.Add(MaxDelay + time.Duration(n))} }},
		{"10 years", func(n int) Message { return Message{At: now.AddDate(9000*n, 0, 0)} }},
		{"both At and After", func(n int) Message { return Message{At: now, After: time.Duration(-n)} }},
		{"8 MiB", func(n int) Message { return Message{Body: make([]byte, MaxBodyBytes+n)} }},
		{"255 bytes", func(n int) Message { return Message{Key: strings.Repeat("k", MaxKeyBytes+n)} }},
		{"32 KiB", func(n int) Message {
			return Message{Header: map[string]string{"a": "b", "c": strings.Repeat("v", MaxHeaderBytes-3+n)}}
		}},
	} {
		require.NoError(t, Validate(now, c.newMessage(0)), c.expected)
		err := Validate(now, Message{}, c.newMessage(1))
		require.ErrorIs(t, err, ErrInvalid, c.expected)
		require.ErrorContains(t, err, c.expected)
		require.ErrorContains(t, err, "index 1")
		require.NotContains(t, Validate(now, c.newMessage(1)).Error(), "index")
	}
}

func TestMaxDelayCoversAnyTenYears(t *testing.T) {
	for year := 2000; year < 2004; year++ {
		now := time.Date(year, time.January, 1, 0, 0, 0, 0, time.UTC)
		require.NoError(t, Validate(now, Message{At: now.AddDate(10, 0, 0)}))
	}
}

func TestValidateKeysAcceptsAnyNonEmptyBytes(t *testing.T) {
	require.NoError(t, ValidateKeys())
	require.NoError(t, ValidateKeys("a", "\x00\xff"))
	require.ErrorIs(t, ValidateKeys("a", ""), ErrInvalid)
}

func TestValidateNameAcceptsOnlyText(t *testing.T) {
	for _, name := range []string{"", "a.b *#", "订单", strings.Repeat("n", MaxNameBytes)} {
		require.NoError(t, ValidateName(name))
	}
	for _, name := range []string{"a\nb", "\x1b[2J", "\xff", strings.Repeat("n", MaxNameBytes+1)} {
		err := ValidateName(name)
		require.ErrorIs(t, err, ErrInvalid)
		require.NotContains(t, err.Error(), name)
	}
}

func TestDueIgnoresTheMonotonicReadingOfAt(t *testing.T) {
	now := time.Now()
	m := Message{At: now.Add(time.Hour)}
	require.Contains(t, m.At.String(), "m=")
	require.Equal(t, m.At.Round(0).String(), m.Due(now).String())
}
