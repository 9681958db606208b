package host

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func wantHugePages(region []byte) { _ = unix.Madvise(region, unix.MADV_HUGEPAGE) } // only advice

// Memory is the size of the machine's memory, or its container's limit if that
// is less. It is zero if unknown.
func Memory() int64 { return memoryIn(os.DirFS("/"), kibibytes("/proc/meminfo", "MemTotal:")) }

// memoryIn lowers a total to the tightest limit on memory in a root file system.
func memoryIn(root fs.FS, total int64) int64 {
	for _, folder := range cgroups(root, "memory") {
		stat, _ := fs.ReadFile(folder, "memory.stat") // in version 1 it knows of ancestors that a container cannot see
		for _, limit := range slices.Concat(numbers(folder, "memory.max"), numbers(folder, "memory.limit_in_bytes"), []int64{labelled(stat, "hierarchical_memory_limit")}) {
			if limit > 0 {
				total = min(total, limit)
			}
		}
	}
	return total
}

// PeakMemory is the most that this process has had resident, or zero if unknown.
func PeakMemory() int64 { return kibibytes("/proc/self/status", "VmHWM:") }

func cpuQuota() int { return quotaIn(os.DirFS("/")) }

// quotaIn is the tightest CPU quota in a root file system, rounded up, or zero.
func quotaIn(root fs.FS) (cpus int) {
	for _, folder := range cgroups(root, "cpu") {
		share := numbers(folder, "cpu.max")
		if len(share) == 0 {
			share = append(numbers(folder, "cpu.cfs_quota_us"), numbers(folder, "cpu.cfs_period_us")...)
		}
		if len(share) == 2 {
			if own := int((share[0] + share[1] - 1) / share[1]); cpus == 0 || own < cpus {
				cpus = own
			}
		}
	}
	return cpus
}

// cgroups lists the folders of this process's control group and its ancestors:
// in version 2's one tree, and in version 1's tree for a controller.
func cgroups(root fs.FS, controller string) (folders []fs.FS) {
	text, _ := fs.ReadFile(root, "proc/self/cgroup") // without it, the top folders are still worth a look
	for _, tree := range []string{"", controller} {
		group := "/"
		for line := range strings.Lines(string(text)) {
			if fields := strings.SplitN(line, ":", 3); len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), tree) {
				group = path.Clean("/" + strings.TrimSpace(fields[2]))
			}
		}
		if below, ok := strings.CutPrefix(group, mountedGroup(root, tree)+"/"); ok {
			group = "/" + below
		}
		for top := false; !top; top, group = group == "/", path.Dir(group) {
			if folder, err := fs.Sub(root, path.Join("sys/fs/cgroup", tree, group)); err == nil {
				folders = append(folders, folder)
			}
		}
	}
	return folders
}

// mountedGroup is the group at the top of a tree's folder: in a container, often not the root.
func mountedGroup(root fs.FS, tree string) string {
	text, _ := fs.ReadFile(root, "proc/self/mountinfo")
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] == path.Join("/sys/fs/cgroup", tree) {
			return fields[3]
		}
	}
	return "/"
}

// numbers reads a file of positive numbers. A missing file, or one that says
// "max" or −1, sets no limit and gives none.
func numbers(folder fs.FS, name string) (all []int64) {
	text, _ := fs.ReadFile(folder, name)
	for _, word := range strings.Fields(string(text)) {
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil || n <= 0 {
			return nil
		}
		all = append(all, n)
	}
	return all
}

// kibibytes returns, in bytes, a figure that a file under /proc gives in KiB.
func kibibytes(file, label string) int64 {
	text, _ := os.ReadFile(file)
	return labelled(text, label) << 10
}

// labelled returns the number after a label, or zero.
func labelled(text []byte, label string) (n int64) {
	_, rest, _ := strings.Cut(string(text), label)
	_, _ = fmt.Sscan(rest, &n) // it stays zero on failure
	return n
}

// Yield offers this thread's core to any other that waits for it.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) } // it cannot fail
