// Package cpu runs programs on the CPU's SIMD kernels, with the oracle's bits.
// It packs the weights into tiles, and shares each op among a pool of threads.
//
// It is one of Lockstep's insides, with no compatibility promise.
package cpu

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"strings"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/internal/sys/host"
	kernels "github.com/lockstep/lockstep/kernels/cpu"
	"github.com/lockstep/lockstep/ref"
)

// MaxThreads bounds the size of the pool.
const MaxThreads = 1024

// Tiers names what this CPU can run, the fastest first. The last is the oracle.
func Tiers() (names []string) {
	for _, k := range kernels.Supported() {
		names = append(names, k.Name)
	}
	return append(names, "scalar")
}

// New returns the backend for one of Tiers, or for the fastest if tier is
// empty. With no threads given, their number follows the CPU quota.
func New(tier string, threads int) (ref.Backend, error) {
	if threads > MaxThreads {
		return nil, fmt.Errorf("-t %d is more than the limit of %d threads; leave -t out to use every CPU", threads, MaxThreads)
	}
	if threads <= 0 {
		threads = host.Threads()
	}
	if tier == "" {
		tier = Tiers()[0]
	}
	if tier == "scalar" {
		return scalar{ref.Scalar{Threads: threads}}, nil
	}
	for _, k := range kernels.Supported() {
		if k.Name == tier {
			return backend{k, threads}, nil
		}
	}
	return nil, fmt.Errorf("this CPU cannot run cpu:%s; choose among cpu:%s", tier, strings.Join(Tiers(), ", cpu:"))
}

// scalar is the oracle, held to this machine's memory.
type scalar struct{ ref.Scalar }

// Plan implements ref.Backend.
func (s scalar) Plan(w ref.Workload) (string, error) {
	if err := fit(w, host.Memory()); err != nil {
		return "", err
	}
	return s.Scalar.Plan(w)
}

// Load implements ref.Backend.
func (s scalar) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	if _, err := s.Plan(w); err != nil {
		return nil, err
	}
	return s.Scalar.Load(ctx, w)
}

type backend struct {
	kernels *tile.Kernels
	threads int
}

// Is reports whether a backend is one of this package's SIMD tiers.
func Is(b ref.Backend) bool {
	_, is := b.(backend)
	return is
}

func (b backend) device() string { return "cpu:" + b.kernels.Name }

// Plan implements ref.Backend.
func (b backend) Plan(w ref.Workload) (string, error) {
	if err := fit(w, host.Memory()); err != nil {
		return "", err
	}
	return w.Describe(b.device()), nil
}

// fit shrinks the caches, all by one factor, until the workload fits in memory
// of the given size with a tenth to spare. A size of zero is unknown.
func fit(w ref.Workload, memory int64) error {
	need := ref.FootprintOf(w.Programs())
	room := memory - memory/10 - need.Weights - need.Scratch
	if memory == 0 || need.Cache <= room {
		return nil
	}
	caches := ref.Caches(w.Programs())
	var wanted []int
	for _, cache := range caches {
		wanted = append(wanted, cache.Pages)
	}
	const steps = 1 << 20
	resize := func(step int) (bytes int64) {
		for i, cache := range caches {
			cache.Pages = cache.MinPages + int(int64(wanted[i]-cache.MinPages)*int64(step)/steps)
			bytes += cache.Bytes()
		}
		return bytes
	}
	if least := resize(0); need.Weights+least > memory {
		resize(steps)
		cure := "lower -c"
		if need.Weights > memory {
			cure = "choose a smaller model, or a smaller format such as :Q4_0"
		}
		return fmt.Errorf("weights of %s and a cache of %s do not fit in this machine's %s of memory; %s",
			ref.Size(need.Weights), ref.Size(least), ref.Size(memory), cure)
	}
	resize(sort.Search(steps, func(step int) bool { return resize(step+1) > room }))
	return nil
}

// Load implements ref.Backend.
func (b backend) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	if _, err := b.Plan(w); err != nil {
		return nil, err
	}
	m := &machine{backend: b, pool: newPool(b.threads)}
	if err := m.load(ctx, w.Programs()); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}
