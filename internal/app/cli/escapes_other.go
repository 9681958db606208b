//go:build !windows

package cli

// enableEscapes has nothing to do: terminals here obey escape codes unasked.
func enableEscapes() {}
