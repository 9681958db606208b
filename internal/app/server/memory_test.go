package server_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/lockstep/lockstep/internal/app/server"
)

// inBubble runs a test on a rig with the real time limits, a network in memory and synctest's clock. That clock moves
// only while every goroutine waits, so a slow machine cannot make a deadline pass.
func inBubble(t *testing.T, test func(*testing.T, *rig), changes ...func(*setup)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, newRig(t, append(changes, func(s *setup) {
			s.server.ClientTimeout, s.network = server.DefaultConfig().ClientTimeout, newMemoryNetwork()
		})...))
	})
}

// memoryNetwork is a listener whose connections are pipes, which buffer nothing.
type memoryNetwork struct {
	dialled chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newMemoryNetwork() *memoryNetwork {
	return &memoryNetwork{dialled: make(chan net.Conn), closed: make(chan struct{})}
}

func (n *memoryNetwork) dial(context.Context, string, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	select {
	case n.dialled <- theirs:
		return ours, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *memoryNetwork) Accept() (net.Conn, error) {
	select {
	case conn := <-n.dialled:
		return conn, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *memoryNetwork) Close() error {
	n.once.Do(func() { close(n.closed) })
	return nil
}

func (n *memoryNetwork) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 80} }
