package cpu

import (
	"bytes"

	"github.com/lockstep/lockstep/internal/sys/host"
	kernels "github.com/lockstep/lockstep/kernels/cpu"
)

// Stream is a gibibyte of memory for measuring how fast threads can read, which
// is the limit on decoding.
type Stream struct {
	arena  host.Arena
	memory []byte
	pool   *pool
}

const streamBytes, streamItem = 1 << 30, 1 << 20

// NewStream prepares the memory, and the threads that will read it.
func NewStream(threads int) (_ *Stream, err error) {
	s := new(Stream)
	if s.memory, err = s.arena.Allocate(streamBytes, true); err != nil {
		return nil, err
	}
	s.pool = newPool(threads)
	s.each(func(data []byte) { clear(data) }) // unwritten pages are all one page
	return s, nil
}

func (s *Stream) each(do func(data []byte)) {
	s.pool.run(streamBytes/streamItem, func(_ *worker, i int) { do(s.memory[i*streamItem:][:streamItem]) })
}

// Rate reads all the memory once, and returns the bytes per second.
func (s *Stream) Rate() float64 {
	read := func(data []byte) { _ = bytes.IndexByte(data, 0xff) }
	if supported := kernels.Supported(); len(supported) > 0 {
		read = supported[0].Stream
	}
	return streamBytes / timeAlone(func() { s.each(read) })
}

// Close frees the memory and the threads.
func (s *Stream) Close() error {
	s.pool.close()
	return s.arena.Free()
}
