package measure

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/metrics"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/bench/internal/subject"
)

const (
	// operationsPerMessage is how many finished operations include one delivered message. The others
	// are cancellations, which the broker stores much faster.
	operationsPerMessage = 10
	// quiescenceDelay lets the broker and the compactor finish the work that loading has caused.
	quiescenceDelay = 2 * time.Second
	newHandleCount  = 3
	getMessageCount = 2000
	pageSize        = 100
	mebibyte        = 1 << 20
)

// measureKeys loads the queue, and returns the medians of newHandleCount processes that open it.
func (j Job) measureKeys(ctx context.Context, s subject.Subject) (Sample, error) {
	reader, err := j.newChildJob(s, newHandle)
	if err != nil {
		return Sample{}, err
	}
	start := time.Now()
	if err := j.scheduleMessages(ctx, s, formatKeys(0, j.Count)); err != nil {
		return Sample{}, err
	}
	if err := j.runFinishedOperations(ctx, s); err != nil {
		return Sample{}, err
	}
	values := map[Metric]float64{LoadTime: time.Since(start).Seconds()}
	if err := sleep(ctx, quiescenceDelay); err != nil {
		return Sample{}, err
	}

	runs := map[Metric][]float64{}
	for range newHandleCount {
		sample, err := j.RunInChild(ctx, reader)
		if err != nil {
			return Sample{}, err
		}
		for metric, value := range sample.Values {
			runs[metric] = append(runs[metric], value)
		}
		reader.Seed++
	}
	for metric, all := range runs {
		slices.Sort(all)
		values[metric] = computeQuantile(all, 0.5)
	}
	if j.Server.DataDirectory != "" {
		values[StreamDisk], err = measureKeyStreamMiB(j.Server.DataDirectory)
	}
	return Sample{Values: values}, err
}

func formatKeys(first, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = formatKey(first + i)
	}
	return keys
}

// runFinishedOperations performs j.Finished operations on keys other than the live ones, and returns
// when all their messages are delivered.
func (j Job) runFinishedOperations(ctx context.Context, s subject.Subject) error {
	var nextOperation, pendingCount atomic.Int64
	waitForBacklog := func(ctx context.Context, limit int) error {
		for deadline := time.Now().Add(4 * lossTimeout); pendingCount.Load() > int64(limit); {
			if time.Now().After(deadline) {
				return fmt.Errorf("%d messages did not arrive within %v", pendingCount.Load(), 4*lossTimeout)
			}
			if err := sleep(ctx, 10*time.Millisecond); err != nil {
				return err
			}
		}
		return nil
	}
	runProducer := func(ctx context.Context) error {
		step, buffer := j.Batch*operationsPerMessage, newMessages(j.Batch, j.Body)
		for {
			first := int(nextOperation.Add(int64(step))) - step
			if first >= j.Finished {
				return nil
			}
			keys := formatKeys(j.Count+first, min(step, j.Finished-first))
			msgs := buffer[:len(keys)/operationsPerMessage]
			for i := range msgs {
				msgs[i].Key = keys[i]
			}
			pendingCount.Add(int64(len(msgs)))
			if err := errors.Join(s.Schedule(ctx, msgs), s.Cancel(ctx, keys[len(msgs):]), waitForBacklog(ctx, 4*j.Goroutines*j.Batch)); err != nil {
				return err
			}
		}
	}
	return runWithConsumer(ctx, s, func([]byte) { pendingCount.Add(-1) }, func(ctx context.Context) error {
		producers, producerCtx := errgroup.WithContext(ctx)
		for range j.Goroutines {
			producers.Go(func() error { return runProducer(producerCtx) })
		}
		if err := producers.Wait(); err != nil {
			return err
		}
		return waitForBacklog(ctx, 0)
	})
}

// measureNewHandle opens the queue at j.Server.Addr, which has j.Count live keys.
func (j Job) measureNewHandle(ctx context.Context) (_ Sample, err error) {
	start := time.Now()
	queue, err := delayq.Open(ctx, j.Server.Addr)
	if err != nil {
		return Sample{}, err
	}
	defer func() { err = errors.Join(err, queue.Close()) }()
	random := rand.New(rand.NewPCG(j.Seed, 0))
	getRandomMessage := func() error {
		key := formatKey(random.IntN(j.Count))
		info, err := queue.GetMessage(ctx, key)
		if err == nil && (info.Key != key || len(info.Body) != j.Body) {
			return fmt.Errorf("GetMessage(%q) returned key %q with a body of %d bytes", key, info.Key, len(info.Body))
		}
		return err
	}
	if err := getRandomMessage(); err != nil {
		return Sample{}, err
	}
	values := map[Metric]float64{StartupTime: toMillis(time.Since(start)), StartupMemory: readMappedBytes() / mebibyte}
	values[LiveHeap] = measureLiveHeap() / mebibyte

	latencies := make([]float64, min(getMessageCount, j.Count))
	for i := range latencies {
		start = time.Now()
		if err := getRandomMessage(); err != nil {
			return Sample{}, err
		}
		latencies[i] = toMillis(time.Since(start))
	}
	slices.Sort(latencies)
	values[GetP50], values[GetP99] = computeQuantile(latencies, 0.5), computeQuantile(latencies, 0.99)

	start = time.Now()
	if err := readFirstPage(ctx, queue, min(pageSize, j.Count)); err != nil {
		return Sample{}, err
	}
	values[FirstPage] = toMillis(time.Since(start))

	start = time.Now()
	_, err = queue.Stats(ctx)
	values[StatsBacklog] = toMillis(time.Since(start))
	return Sample{Values: values}, err
}

func readFirstPage(ctx context.Context, queue delayq.Delayer, expectedCount int) error {
	count := 0
	for _, err := range queue.ListMessages(ctx, delayq.Filter{}) {
		if count++; err != nil || count == expectedCount {
			return err
		}
	}
	return fmt.Errorf("ListMessages yielded %d messages, expected at least %d", count, expectedCount)
}

// readMappedBytes returns a high-water mark, because the runtime never unmaps its heap.
func readMappedBytes() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// measureKeyStreamMiB sums the files of the key streams of a private node, which has one queue at a time.
func measureKeyStreamMiB(dataDirectory string) (float64, error) {
	pattern := filepath.Join(dataDirectory, "*", "stream", "*keys-v2*", "*")
	paths, err := filepath.Glob(pattern)
	if len(paths) == 0 {
		return 0, errors.Join(fmt.Errorf("no file of the key stream matches %s", pattern), err)
	}
	var size int64
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil { // retention may have deleted it
			size += info.Size()
		}
	}
	return float64(size) / mebibyte, nil
}
