package vulkan

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

const version11 = 1<<22 | 1<<12

// An instance is a connection to a Vulkan library. One is shared by the whole
// process, since making it loads every installed driver; a device that is being
// validated has its own, so that it hears only its own messages.
type instance struct {
	vk      vk.Commands
	library dynlib.Library
	handle  vk.Instance
	devices []vk.PhysicalDevice // those that can run our kernels

	listener  *dynlib.Listener // nil unless validating
	messenger vk.DebugUtilsMessengerEXT
}

// configureLibraries sets what the libraries read from the environment as they load.
var configureLibraries = sync.OnceFunc(func() {
	if runtime.GOOS == "darwin" {
		_ = os.Setenv("MVK_CONFIG_FAST_MATH_ENABLED", "0") // or Metal reorders and fuses float operations
	}
	// With no desktop, Mesa's device-ordering layer only prints errors about Wayland.
	if runtime.GOOS == "linux" && os.Getenv("XDG_RUNTIME_DIR")+os.Getenv("MESA_VK_DEVICE_SELECT")+os.Getenv("DRI_PRIME") == "" {
		_ = os.Setenv("NODEVICE_SELECT", "1")
	}
})

var (
	// instanceMutex also keeps threads apart in loaders that do not do so themselves.
	instanceMutex sync.Mutex
	instances     sync.Map // from a dynlib.Library to a func() (*instance, error)
)

func sharedInstance(library dynlib.Library) (*instance, error) {
	once, _ := instances.LoadOrStore(library, sync.OnceValues(func() (*instance, error) {
		return newInstance(library, nil)
	}))
	return once.(func() (*instance, error))()
}

func newInstance(library dynlib.Library, validate func(string)) (*instance, error) {
	instanceMutex.Lock()
	defer instanceMutex.Unlock()

	if library.Symbol(getAddress) == 0 {
		return nil, errors.New("it is not a Vulkan library")
	}
	in := &instance{library: library}
	if slices.Contains(in.vk.Load(in.address), "vkCreateInstance") {
		return nil, errors.New("it has no vkCreateInstance")
	}
	if err := in.create(validate != nil); err != nil {
		return nil, err
	}
	for _, name := range in.vk.Load(in.address) {
		if validate != nil || !strings.HasSuffix(name, "EXT") {
			return nil, fmt.Errorf("it has no %s, and Vulkan 1.1 is needed", name)
		}
	}
	in.devices = in.usableDevices()

	var err error
	if len(in.devices) == 0 {
		err = errors.New("it has no device with Vulkan 1.1 and a compute queue")
	} else if validate != nil {
		err = in.listen(validate)
	}
	if err != nil {
		in.vk.DestroyInstance(in.handle, nil)
		return nil, err
	}
	return in, nil
}

const getAddress = "vkGetInstanceProcAddr"

// address finds a command, or returns zero.
func (in *instance) address(name string) uintptr {
	return dynlib.Call(in.library.Symbol(getAddress), uintptr(in.handle), uintptr(unsafe.Pointer(dynlib.CString(name))))
}

func (in *instance) create(validate bool) error {
	var pins dynlib.Pins
	defer pins.Unpin()
	info := vk.InstanceCreateInfo{
		SType: vk.StructureTypeInstanceCreateInfo,
		PApplicationInfo: dynlib.Pin(&pins, &vk.ApplicationInfo{
			SType:            vk.StructureTypeApplicationInfo,
			PApplicationName: dynlib.Pin(&pins, dynlib.CString("lockstep")),
			ApiVersion:       version11,
		}),
	}
	var extensions []string
	offered := extensionSet(func(count *uint32, items *vk.ExtensionProperties) vk.Result {
		return in.vk.EnumerateInstanceExtensionProperties(nil, count, items)
	})
	if name := "VK_KHR_portability_enumeration"; offered[name] { // or the loader hides MoltenVK
		extensions = append(extensions, name)
		info.Flags = vk.InstanceCreateEnumeratePortabilityBitKHR
	}
	if validate {
		extensions = append(extensions, "VK_EXT_debug_utils", "VK_EXT_validation_features")
		info.EnabledLayerCount, info.PpEnabledLayerNames = 1, dynlib.PinStrings(&pins, "VK_LAYER_KHRONOS_validation")
		info.PNext = unsafe.Pointer(dynlib.Pin(&pins, &vk.ValidationFeaturesEXT{
			SType:                         vk.StructureTypeValidationFeaturesEXT,
			EnabledValidationFeatureCount: 1,
			PEnabledValidationFeatures:    dynlib.PinSlice(&pins, []uint32{vk.ValidationFeatureEnableSynchronizationValidationEXT}),
		}))
	}
	info.EnabledExtensionCount, info.PpEnabledExtensionNames = uint32(len(extensions)), dynlib.PinStrings(&pins, extensions...)

	switch result := in.vk.CreateInstance(&info, nil, &in.handle); result {
	case vk.ErrorLayerNotPresent:
		return errors.New("validation needs VK_LAYER_KHRONOS_validation; install it (Debian: vulkan-validationlayers)")
	case vk.ErrorIncompatibleDriver:
		return errors.New("it found no installed driver with Vulkan 1.1")
	default:
		return check("vkCreateInstance", result)
	}
}

func extensionSet(call func(count *uint32, items *vk.ExtensionProperties) vk.Result) map[string]bool {
	set := map[string]bool{}
	for _, extension := range enumerate(call) {
		set[dynlib.Text(extension.ExtensionName[:])] = true
	}
	return set
}

var onMessage = sync.OnceValue(func() uintptr {
	return dynlib.Callback(func(_, _ uint32, data *vk.DebugUtilsMessengerCallbackDataEXT, user unsafe.Pointer) uintptr {
		dynlib.Notify(user, data.PMessage)
		return vk.False
	})
})

func (in *instance) listen(receive func(string)) error {
	in.listener = dynlib.Listen(receive)
	err := check("vkCreateDebugUtilsMessengerEXT", in.vk.CreateDebugUtilsMessengerEXT(in.handle, &vk.DebugUtilsMessengerCreateInfoEXT{
		SType:           vk.StructureTypeDebugUtilsMessengerCreateInfoEXT,
		MessageSeverity: vk.DebugUtilsMessageSeverityWarningBitEXT | vk.DebugUtilsMessageSeverityErrorBitEXT,
		MessageType: vk.DebugUtilsMessageTypeGeneralBitEXT | vk.DebugUtilsMessageTypeValidationBitEXT |
			vk.DebugUtilsMessageTypePerformanceBitEXT,
		PfnUserCallback: onMessage(),
		PUserData:       in.listener.UserData(),
	}, nil, &in.messenger))
	if err != nil {
		in.listener.Close()
	}
	return err
}

// release destroys an instance unless it is the shared one.
func (in *instance) release() {
	if in.listener == nil {
		return
	}
	instanceMutex.Lock()
	defer instanceMutex.Unlock()
	in.vk.DestroyDebugUtilsMessengerEXT(in.handle, in.messenger, nil)
	in.vk.DestroyInstance(in.handle, nil)
	in.listener.Close()
}
