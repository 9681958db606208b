package cli

import "golang.org/x/sys/windows"

// enableEscapes asks the console to obey the escape codes of colours and line editing, which older ones print.
func enableEscapes() {
	for _, handle := range []windows.Handle{windows.Stdout, windows.Stderr} {
		var mode uint32
		if windows.GetConsoleMode(handle, &mode) == nil {
			_ = windows.SetConsoleMode(handle, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING)
		}
	}
}
