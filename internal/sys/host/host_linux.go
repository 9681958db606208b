package host

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func wantHugePages(region []byte) { _ = unix.Madvise(region, unix.MADV_HUGEPAGE) } // only advice

// Memory is the size of the machine's memory, or its container's limit if that
// is less. It is zero if unknown.
func Memory() int64 {
	total := kibibytes("/proc/meminfo", "MemTotal:")
	for _, folder := range cgroups(os.DirFS("/")) {
		for _, name := range []string{"memory.max", "memory/memory.limit_in_bytes"} {
			if limit := numbers(folder, name); len(limit) > 0 && limit[0] < total {
				total = limit[0]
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
	for _, folder := range cgroups(root) {
		share := numbers(folder, "cpu.max")
		if len(share) == 0 {
			share = append(numbers(folder, "cpu/cpu.cfs_quota_us"), numbers(folder, "cpu/cpu.cfs_period_us")...)
		}
		if len(share) == 2 {
			if own := int((share[0] + share[1] - 1) / share[1]); cpus == 0 || own < cpus {
				cpus = own
			}
		}
	}
	return cpus
}

// cgroups lists the folders of this process's control group and its ancestors.
func cgroups(root fs.FS) (folders []fs.FS) {
	text, _ := fs.ReadFile(root, "proc/self/cgroup") // without it, the top folder is still worth a look
	_, own, _ := strings.Cut(string(text), "0::")
	for group := path.Clean("/" + strings.TrimSpace(own)); ; group = path.Dir(group) {
		if folder, err := fs.Sub(root, path.Join("sys/fs/cgroup", group)); err == nil {
			folders = append(folders, folder)
		}
		if group == "/" {
			return folders
		}
	}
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
	_, rest, _ := strings.Cut(string(text), label)
	figure, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	n, _ := strconv.ParseInt(figure, 10, 64)
	return n << 10
}
