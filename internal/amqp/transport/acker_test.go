package transport

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// recordingChannel settles delivery tags as a broker does, and records the results.
type recordingChannel struct {
	Channel
	t          *testing.T
	requeued   map[uint64]bool
	frameCount int
}

func (ch *recordingChannel) Ack(tag uint64, multiple bool) error {
	return ch.Nack(tag, multiple, false)
}

func (ch *recordingChannel) Nack(tag uint64, multiple, requeue bool) error {
	require.NotContains(ch.t, ch.requeued, tag, "settled twice")
	ch.frameCount++
	ch.requeued[tag] = requeue
	for lower := uint64(1); multiple && lower < tag; lower++ {
		if _, settled := ch.requeued[lower]; !settled {
			ch.requeued[lower] = requeue
		}
	}
	return nil
}

func TestAckerSettlesOnlyAddedTags(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		ch, expected := &recordingChannel{t: t, requeued: map[uint64]bool{}}, map[uint64]bool{}
		a := NewAcker(ch)
		for _, i := range rng.Perm(12) {
			tag := uint64(i + 1)
			expected[tag] = rng.IntN(3) == 0
			if a.Add(tag, expected[tag]); rng.IntN(4) == 0 {
				require.NoError(t, a.Flush())
				require.Equal(t, expected, ch.requeued, "seed %d", seed)
			}
		}
	}
}

func TestAckerMergesConsecutiveTags(t *testing.T) {
	ch := &recordingChannel{t: t, requeued: map[uint64]bool{}}
	a := NewAcker(ch)
	for _, tag := range []uint64{3, 1, 2, 5} {
		a.Add(tag, false)
	}
	require.NoError(t, a.Flush())
	require.Len(t, ch.requeued, 4)
	require.Equal(t, 2, ch.frameCount)
}
