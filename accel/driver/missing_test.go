package driver_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
)

func TestNoDriverFound(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		variable := "LOCKSTEP_" + strings.ToUpper(string(api.API())) + "_LIBRARY"
		refused := func(t *testing.T, phrases ...string) {
			_, listing := api.Devices()
			_, opening := api.Open(0, driver.Options{})
			for _, err := range []error{listing, opening} {
				assert.ErrorIs(t, err, driver.ErrNoDriver)
				for _, phrase := range append(phrases, variable) {
					assert.ErrorContains(t, err, phrase)
				}
			}
		}
		t.Run("absent", func(t *testing.T) {
			t.Setenv(variable, filepath.Join(t.TempDir(), "absent.so"))
			refused(t, os.Getenv(variable))
		})
		t.Run("text", func(t *testing.T) {
			t.Setenv(variable, filepath.Join(t.TempDir(), "text.so"))
			require.NoError(t, os.WriteFile(os.Getenv(variable), []byte("not a library"), 0o600))
			refused(t, os.Getenv(variable))
		})
		if runtime.GOOS != "linux" {
			return
		}
		t.Run("another library", func(t *testing.T) {
			t.Setenv(variable, "libm.so.6")
			refused(t, "libm.so.6: ")
		})
		t.Run("a loader with no drivers", func(t *testing.T) {
			t.Setenv("VK_ICD_FILENAMES", filepath.Join(t.TempDir(), "absent.json"))
			t.Setenv("OCL_ICD_VENDORS", t.TempDir())
			if inOwnProcess(t) {
				refused(t, map[driver.API][]string{
					driver.Vulkan: {"libvulkan.so.1: ", "libvulkan.so: "},
					driver.OpenCL: {"libOpenCL.so.1: ", "libOpenCL.so: ", "libGLES_mali.so: "},
				}[api.API()]...)
			}
		})
	})
}
