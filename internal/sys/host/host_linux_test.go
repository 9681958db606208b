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
		require.Equal(t, want, quotaIn(rootOf(files)), files)
	}
}

func TestMemoryLimit(t *testing.T) {
	for want, files := range map[int64]map[string]string{
		9: {"sys/fs/cgroup/memory.max": "max\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n"},
		1: {"sys/fs/cgroup/memory.max": "1\n"},
		2: {"sys/fs/cgroup/memory/memory.limit_in_bytes": "2\n"},
		3: {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/memory.max": "3\n", "sys/fs/cgroup/a/b/memory.max": "8\n"},
		4: {"proc/self/cgroup": "4:memory:/a/b\n1:cpu,cpuacct:/\n0::/\n", "sys/fs/cgroup/memory/a/b/memory.limit_in_bytes": "4\n"},
		5: {"proc/self/cgroup": "0::/a\n1:name=systemd:/\n", "sys/fs/cgroup/a/memory.max": "5\n"},
		6: {
			"proc/self/cgroup": "4:memory:/a/b\n", "sys/fs/cgroup/memory/a/memory.limit_in_bytes": "6\n",
			"sys/fs/cgroup/memory/a/b/memory.limit_in_bytes": "9223372036854771712\n",
		},
		7: {"proc/self/cgroup": "4:memory:/pod/box\n", "sys/fs/cgroup/memory/memory.stat": "rss 1\nhierarchical_memory_limit 7\ntotal_rss 1\n"},
		8: {
			"proc/self/cgroup": "4:memory:/box/a/b\n", "proc/self/mountinfo": "40 36 0:36 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
			"sys/fs/cgroup/memory/a/memory.limit_in_bytes": "8\n",
		},
	} {
		require.Equal(t, want, memoryIn(rootOf(files), 9), files)
	}
}

func rootOf(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func TestMemoryIsKnown(t *testing.T) {
	require.Positive(t, PeakMemory())
	require.Greater(t, Memory(), PeakMemory())
}
