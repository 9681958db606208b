package host

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestCPUQuota(t *testing.T) {
	for want, files := range map[int]map[string]string{
		0: {"sys/fs/cgroup/cpu.max": "max 100000\n"},
		1: {"sys/fs/cgroup/cpu.max": "50000 100000\n"},
		2: {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "150000\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"},
		3: {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "300000 100000\n", "sys/fs/cgroup/a/b/cpu.max": "800000 100000\n"},
	} {
		root := fstest.MapFS{}
		for name, text := range files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		require.Equal(t, want, quotaIn(root), files)
	}
}

func TestMemoryIsKnown(t *testing.T) {
	require.Positive(t, PeakMemory())
	require.Greater(t, Memory(), PeakMemory())
}
