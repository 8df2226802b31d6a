package main

import (
	"io"
	"os"
)

// replayableInput reads an input twice in bounded memory: firstReader until EOF, then newSecondReader.
// An input that is not a regular file is copied to a temporary file during the first pass.
type replayableInput struct {
	firstReader io.Reader
	file        *os.File
	startOffset int64
	isTemporary bool
}

func newReplayableInput(r io.Reader) (*replayableInput, error) {
	if f, ok := r.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			startOffset, err := f.Seek(0, io.SeekCurrent)
			return &replayableInput{firstReader: f, file: f, startOffset: startOffset}, err
		}
	}
	f, err := os.CreateTemp("", "delayq-*.jsonl")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(f.Name()) // on Unix, this prevents a leak even after SIGKILL
	return &replayableInput{firstReader: io.TeeReader(r, f), file: f, isTemporary: true}, nil
}

// newSecondReader returns the bytes read from firstReader, excluding any appended since.
func (r *replayableInput) newSecondReader() (io.Reader, error) {
	endOffset, err := r.file.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(r.file, r.startOffset, endOffset-r.startOffset), err
}

func (r *replayableInput) close() {
	if r.isTemporary {
		_ = r.file.Close()
		_ = os.Remove(r.file.Name())
	}
}
