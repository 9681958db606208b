//go:build unix

package host

import "golang.org/x/sys/unix"

func allocate(bytes int) ([]byte, error) {
	return unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func free(region []byte) error { return unix.Munmap(region) }
