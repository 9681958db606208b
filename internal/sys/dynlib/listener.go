package dynlib

import (
	"sync"
	"unsafe"
)

// A Listener stands for a Go function in a callback's user data, so that one
// Callback, of which a process can make only so many, serves every device.
type Listener struct {
	token *byte // pinned, since C keeps its address
	pins  Pins
}

var receivers sync.Map // from a token to a func(string)

// Listen returns a Listener that passes messages on until it is closed.
func Listen(receive func(message string)) *Listener {
	l := new(Listener)
	l.token = Pin(&l.pins, new(byte))
	receivers.Store(l.UserData(), receive)
	return l
}

// UserData is what to give C, for the callback to hand to Notify.
func (l *Listener) UserData() unsafe.Pointer {
	return unsafe.Pointer(l.token)
}

// Close stops the messages. A nil Listener may be closed.
func (l *Listener) Close() {
	if l != nil {
		receivers.Delete(l.UserData())
		l.pins.Unpin()
	}
}

// Notify delivers a C string to the Listener that the user data came from.
func Notify(userData unsafe.Pointer, message *byte) {
	if receive, ok := receivers.Load(userData); ok {
		receive.(func(string))(GoString(message))
	}
}
