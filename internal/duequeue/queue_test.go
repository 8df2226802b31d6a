package duequeue

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// distributions maps names to functions that return At for the i-th entry.
var distributions = map[string]func(r *rand.Rand, i int) int64{
	"fixed delay":     func(_ *rand.Rand, i int) int64 { return int64(i) * 150 },
	"jittered":        func(r *rand.Rand, i int) int64 { return int64(i)*150 + r.Int64N(5000) },
	"descending":      func(_ *rand.Rand, i int) int64 { return -int64(i) * 150 },
	"uniform seconds": func(r *rand.Rand, _ int) int64 { return r.Int64N(int64(16 * time.Second)) },
	"whole seconds":   func(r *rand.Rand, _ int) int64 { return r.Int64N(16) * int64(time.Second) },
	"any int64":       func(r *rand.Rand, _ int) int64 { return int64(r.Uint64()) },
	"every scale":     func(r *rand.Rand, _ int) int64 { return r.Int64() >> r.IntN(63) },
	"one instant":     func(*rand.Rand, int) int64 { return 42 },
	"extremes": func(r *rand.Rand, _ int) int64 {
		return []int64{math.MinInt64, -1, 0, math.MaxInt64}[r.IntN(4)]
	},
	"maximum first": func(r *rand.Rand, i int) int64 {
		if i == 0 {
			return math.MaxInt64
		}
		return r.Int64N(int64(time.Second))
	},
}

func TestZeroValueIsEmpty(t *testing.T) {
	var queue Queue[string]
	require.Zero(t, queue.CountUntil(Never))
	_, peeked := queue.Peek()
	_, popped := queue.Pop()
	require.False(t, peeked)
	require.False(t, popped)
	require.Zero(t, queue.Len())
}

func TestMatchesASortedList(t *testing.T) {
	seqGenerators := map[string]func(r *rand.Rand, i int) uint64{
		"ascending": func(_ *rand.Rand, i int) uint64 { return uint64(i) },
		"equal":     func(r *rand.Rand, _ int) uint64 { return -r.Uint64N(2) },
	}
	for name, generateTime := range distributions {
		for seqName, generateSeq := range seqGenerators {
			t.Run(name+"/"+seqName, func(t *testing.T) {
				r := rand.New(rand.NewPCG(1, uint64(len(name))))
				var model []Entry[int]
				var removed []bool // indexed by Value
				isRemoved := func(e Entry[int]) bool { return removed[e.Value] }
				queue := Queue[int]{Purge: func(entries []Entry[int]) []Entry[int] { return slices.DeleteFunc(entries, isRemoved) }}
				popAndCompare := func(n int) {
					slices.SortFunc(model, CompareEntries)
					for _, expected := range model[:n] {
						peeked, _ := queue.Peek()
						for ; isRemoved(peeked); peeked, _ = queue.Peek() {
							queue.DiscardFirst()
						}
						actual, ok := queue.Pop()
						if !ok || actual != peeked || actual.getSortKey() != expected.getSortKey() || removed[actual.Value] {
							t.Fatalf("peeked %v and popped %v, %v; expected %v", peeked, actual, ok, expected)
						}
						removed[actual.Value] = true
					}
					model = slices.DeleteFunc(model, isRemoved)
				}
				for range 10 {
					for range r.IntN(24000) >> r.IntN(6) {
						e := Entry[int]{generateTime(r, len(removed)), generateSeq(r, len(removed)), len(removed)}
						model, removed = append(model, e), append(removed, false)
						queue.Push(e)
						if r.IntN(500) == 0 {
							queue.Peek()
						}
					}
					if seqName == "ascending" && r.IntN(3) > 0 { // MarkDeleted needs unique sort keys
						deletedShare := 1 - math.Pow(r.Float64(), 3)
						for _, e := range model {
							if removed[e.Value] = r.Float64() < deletedShare; isRemoved(e) {
								queue.MarkDeleted(e.At, e.Seq)
							}
						}
						model = slices.DeleteFunc(model, isRemoved)
					}
					require.Len(t, model, len(slices.DeleteFunc(slices.Collect(queue.All), isRemoved)))
					if len(model) > 0 && r.IntN(2) == 0 {
						until := model[r.IntN(len(model))].At
						expected := slices.DeleteFunc(slices.Clone(model), func(e Entry[int]) bool { return e.At > until })
						require.Len(t, expected, queue.CountUntil(until))
					}
					popAndCompare(r.IntN(len(model)+1) >> r.IntN(3))
					require.Len(t, model, queue.Len())
				}
				popAndCompare(len(model))
				require.Zero(t, queue.Len())
			})
		}
	}
}

func TestRemovalReleasesMemory(t *testing.T) {
	measureHeapBytes := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	for name, drainQueue := range map[string]func(*Queue[*[64]byte]){
		"Pop": func(queue *Queue[*[64]byte]) {
			for queue.Len() > 1 {
				queue.Pop()
			}
		},
		"MarkDeleted": func(queue *Queue[*[64]byte]) {
			for _, e := range slices.Collect(queue.All) {
				if e.At != Never {
					e.Value[0] = 1
					queue.MarkDeleted(e.At, e.Seq)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			queue := Queue[*[64]byte]{Purge: func(entries []Entry[*[64]byte]) []Entry[*[64]byte] {
				return slices.DeleteFunc(entries, func(e Entry[*[64]byte]) bool { return e.Value[0] == 1 })
			}}
			queue.Push(Entry[*[64]byte]{At: Never, Value: new([64]byte)})
			before := measureHeapBytes()
			for i := range int64(100_000) {
				queue.Push(Entry[*[64]byte]{At: i * 7919 % 100_003, Value: new([64]byte)})
			}
			drainQueue(&queue)
			require.Less(t, measureHeapBytes()-before, int64(32<<10))
			require.Equal(t, 1, queue.Len())
		})
	}
}

// BenchmarkMillion pushes a million entries, peeking after each, and pops them.
func BenchmarkMillion(b *testing.B) {
	const n = 1_000_000
	for name, generateTime := range distributions {
		b.Run(name, func(b *testing.B) {
			r := rand.New(rand.NewPCG(1, 2))
			var pushDuration time.Duration
			for b.Loop() {
				var queue Queue[uint32]
				start := time.Now()
				for i := range n {
					queue.Push(Entry[uint32]{At: generateTime(r, i), Seq: uint64(i)})
					queue.Peek()
				}
				pushDuration += time.Since(start)
				for range n {
					queue.Pop()
				}
			}
			b.ReportMetric(float64(pushDuration)/n/float64(b.N), "ns/push")
			b.ReportMetric(float64(b.Elapsed()-pushDuration)/n/float64(b.N), "ns/pop")
		})
	}
}
