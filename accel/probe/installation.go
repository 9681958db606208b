package probe

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
)

// steering matches the variables that choose a driver, or change what it does.
var steering = regexp.MustCompile(`^(VK_|OCL_|OPENCL_|MESA_|RADV_|ANV_|AMD_|ROC|RUSTICL_|POCL_|MVK_|DRI_PRIME|__NV_|__GL|CUDA_VISIBLE|` +
	`LD_|DYLD_|LOCKSTEP_(VULKAN|OPENCL|PROBE)_)`)

// installation is a hash that changes with an API's drivers, and with this program. It loads nothing.
func installation(api driver.API) string {
	hash := sha256.New()
	fmt.Fprintln(hash, api, Program())
	for _, setting := range slices.Sorted(slices.Values(os.Environ())) {
		if steering.MatchString(setting) {
			fmt.Fprintln(hash, setting)
		}
	}
	// What is in the kernel has no date.
	for _, path := range []string{"/proc/version", "/proc/driver/nvidia/version"} {
		text, _ := os.ReadFile(path)
		hash.Write(text)
	}
	fmt.Fprintln(hash, glob("/dev/dri/*", "/dev/nvidia[0-9]*"))

	for _, path := range driverFiles(api) {
		fmt.Fprintln(hash, stamp(path))
	}
	return string(hash.Sum(nil))
}

// Program changes when this program is built or installed again.
func Program() string {
	path, _ := os.Executable()
	return stamp(path)
}

func stamp(path string) string {
	file, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprintln(path, file.Size(), file.ModTime().UnixNano())
}

// driverFiles lists the files that an update of a driver would touch. Some do not exist.
func driverFiles(api driver.API) []string {
	files := libraryFiles(os.Getenv("LOCKSTEP_"+strings.ToUpper(string(api))+"_LIBRARY"), ".")
	for _, manifest := range manifests(api) {
		files = append(append(files, manifest), libraryFiles(libraryIn(manifest), filepath.Dir(manifest))...)
	}
	switch runtime.GOOS {
	case "windows": // each driver has a folder in the store
		system := filepath.Join(os.Getenv("SystemRoot"), "System32")
		return append(files, filepath.Join(system, "vulkan-1.dll"), filepath.Join(system, "OpenCL.dll"), filepath.Join(system, "DriverStore", "FileRepository"))
	case "darwin":
		return append(files, glob("/System/Library/CoreServices/SystemVersion.plist", "/opt/homebrew/lib/lib[vM]*.dylib", "/usr/local/lib/lib[vM]*.dylib")...)
	case "android":
		return append(files, glob("/vendor/build.prop", "/vendor/lib64/hw/vulkan.*", "/vendor/lib64/egl/*", "/vendor/lib64/libOpenCL.so")...)
	}
	return append(files, "/etc/ld.so.cache") // which stands for the loaders, and all that a driver links
}

// manifests lists the files through which an API's loader finds its drivers and layers.
func manifests(api driver.API) (files []string) {
	places := []string{os.Getenv("OCL_ICD_VENDORS"), os.Getenv("OPENCL_VENDOR_PATH"), "/etc/OpenCL/vendors"}
	if api == driver.Vulkan {
		places = lists("VK_ICD_FILENAMES", "VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES")
		home, _ := os.UserHomeDir()
		for _, root := range append(lists("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME", "XDG_DATA_DIRS"),
			home+"/.config", home+"/.local/share", "/etc/xdg", "/etc", "/usr/local/etc", "/usr/local/share", "/usr/share", "/opt/homebrew/etc", "/opt/homebrew/share") {
			places = append(places, root+"/vulkan/icd.d", root+"/vulkan/implicit_layer.d")
		}
	}
	for _, place := range slices.DeleteFunc(places, func(place string) bool { return place == "" }) {
		entries, err := os.ReadDir(place)
		if err != nil {
			files = append(files, place)
		}
		for _, entry := range entries {
			files = append(files, filepath.Join(place, entry.Name()))
		}
	}
	return files
}

// libraryIn returns the library that a manifest names. Vulkan's are JSON, and OpenCL's are just the name.
func libraryIn(manifest string) string {
	text, _ := os.ReadFile(manifest)
	var parts struct {
		ICD, Layer struct {
			Path string `json:"library_path"`
		}
	}
	if json.Unmarshal(text, &parts) != nil {
		return strings.TrimSpace(string(text))
	}
	return parts.ICD.Path + parts.Layer.Path
}

// libraryFiles lists where a library may be that is named from a folder.
func libraryFiles(name, folder string) (files []string) {
	switch {
	case name == "":
		return nil
	case filepath.IsAbs(name):
		return []string{name}
	case name != filepath.Base(name):
		return []string{filepath.Join(folder, name)}
	}
	for _, folder := range append(lists("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"), glob("/usr/lib*", "/usr/lib/*-linux-*")...) {
		files = append(files, filepath.Join(folder, name))
	}
	return files
}

// lists joins the lists of paths in some variables.
func lists(variables ...string) (paths []string) {
	for _, variable := range variables {
		paths = append(paths, filepath.SplitList(os.Getenv(variable))...)
	}
	return paths
}

func glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		paths = append(paths, matches...)
	}
	return paths
}
