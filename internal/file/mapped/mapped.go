// Package mapped reads large files without keeping them resident: headers
// through a memory map, and bulk data past it. It is one of Lockstep's insides,
// with no compatibility promise.
package mapped

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/edsrzf/mmap-go"
)

// ErrChanged reports that bytes which were there at Open are now others, or gone.
var ErrChanged = errors.New("the file changed while it was in use; start again, and to replace a model under a running program, use mv and not cp")

// File is a read-only file. It is safe for concurrent use.
type File struct {
	file    *os.File
	size    int64
	written time.Time

	lock sync.RWMutex // keeps Close from unmapping under a reader
	data mmap.MMap    // nil if the file is empty or closed
}

// Open maps the file at path.
func Open(path string) (*File, error) {
	info, err := os.Stat(path) // first, since opening a pipe would block
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: not a regular file; name a model file on disk", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if info, err = file.Stat(); err != nil { // the path may have been given to another file since
		file.Close()
		return nil, err
	}
	f := &File{file: file, size: info.Size(), written: info.ModTime()}
	if f.size > math.MaxInt {
		err = errors.New("too large for a 32-bit program")
	} else if f.size > 0 {
		f.data, err = mmap.MapRegion(file, int(f.size), mmap.RDONLY, 0, 0)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: cannot map the file: %w", path, err)
	}
	return f, nil
}

// Size is the file's length when it was opened.
func (f *File) Size() int64 { return f.size }

// Name is the path that the file was opened by.
func (f *File) Name() string { return f.file.Name() }

// Changed reports whether the file has been written to since Open. One that was renamed, replaced or removed has not.
func (f *File) Changed() bool {
	info, err := f.file.Stat()
	return err != nil || info.Size() != f.size || !info.ModTime().Equal(f.written)
}

// View calls use with the whole file, and turns a memory fault, which is how
// the system reports a file cut short under a map, into an error. The bytes are
// valid only until use returns.
func (f *File) View(use func(data []byte) error) (err error) {
	f.lock.RLock()
	defer f.lock.RUnlock()
	if int64(len(f.data)) != f.size {
		return os.ErrClosed
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			if _, fault := cause.(interface{ Addr() uintptr }); !fault {
				panic(cause)
			}
			err = ErrChanged
		}
	}()
	return use(f.data)
}

// ReadAt fills dst from the given offset, and does not allocate. It has the
// system copy from its page cache, so that no page of the file joins the
// process. Copying from the map and giving the pages back is half as fast.
func (f *File) ReadAt(dst []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(dst, offset)
	if errors.Is(err, io.EOF) && offset+int64(len(dst)) <= f.size {
		err = ErrChanged
	}
	return n, err
}

// Close unmaps and closes the file. Later reads fail.
func (f *File) Close() error {
	f.lock.Lock()
	defer f.lock.Unlock()
	var err error
	if f.data != nil {
		err = f.data.Unmap()
	}
	return errors.Join(err, f.file.Close())
}
