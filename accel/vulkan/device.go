package vulkan

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

type device struct {
	physical
	instance *instance
	vk       *vk.Commands
	handle   vk.Device
	queue    vk.Queue
	pool     vk.CommandPool

	clockBits uint32 // valid in a timestamp; zero if the queue has no clock
	timeout   time.Duration

	blocks   []*block
	staging  *buffer    // made on first use
	inFlight []vk.Fence // of the lists submitted since the last wait

	lost error
	// hung says that work outlived the timeout and may still be running.
	// Destroying what it uses could crash or block, so all of it is abandoned.
	hung bool
}

func openDevice(in *instance, index int, options driver.Options) (*device, error) {
	if index < 0 || index >= len(in.devices) {
		return nil, fmt.Errorf("no such device; the last is vulkan:%d", len(in.devices)-1)
	}
	defer dynlib.RestoreSignals()
	d := &device{physical: in.describe(in.devices[index]), instance: in, vk: &in.vk}
	family, queues := in.computeFamily(d.physical.handle)
	d.clockBits, d.timeout = queues.TimestampValidBits, options.Patience(d.info.Kind)
	if err := d.create(uint32(family)); err != nil {
		return nil, err
	}
	d.vk.GetDeviceQueue(d.handle, uint32(family), 0, &d.queue)
	pool := vk.CommandPoolCreateInfo{SType: vk.StructureTypeCommandPoolCreateInfo, QueueFamilyIndex: uint32(family)}
	if err := d.check("vkCreateCommandPool", d.vk.CreateCommandPool(d.handle, &pool, nil, &d.pool)); err != nil {
		d.vk.DestroyDevice(d.handle, nil)
		return nil, err
	}
	return d, nil
}

func (d *device) create(family uint32) error {
	var pins dynlib.Pins
	defer pins.Unpin()
	var extensions []string
	for _, name := range []string{floatControlsExtension, dotProductExtension, portabilityExtension} {
		if d.extensions[name] {
			extensions = append(extensions, name)
		}
	}
	var features unsafe.Pointer
	if d.info.Limits.Matrix {
		extensions, features = append(extensions, matrixExtensions...), unsafe.Pointer(newMatrixFeatures(&pins).enabled())
	}
	info := vk.DeviceCreateInfo{
		SType:                vk.StructureTypeDeviceCreateInfo,
		QueueCreateInfoCount: 1,
		PQueueCreateInfos: dynlib.Pin(&pins, &vk.DeviceQueueCreateInfo{
			SType:            vk.StructureTypeDeviceQueueCreateInfo,
			QueueFamilyIndex: family,
			QueueCount:       1,
			PQueuePriorities: dynlib.PinSlice(&pins, []float32{1}),
		}),
		EnabledExtensionCount:   uint32(len(extensions)),
		PpEnabledExtensionNames: dynlib.PinStrings(&pins, extensions...),
	}
	if d.extensions[dotProductExtension] { // which always brings its feature
		info.PNext = unsafe.Pointer(dynlib.Pin(&pins, &vk.PhysicalDeviceShaderIntegerDotProductFeatures{
			SType:                   vk.StructureTypePhysicalDeviceShaderIntegerDotProductFeatures,
			PNext:                   features,
			ShaderIntegerDotProduct: vk.True,
		}))
	}
	return d.check("vkCreateDevice", d.vk.CreateDevice(d.physical.handle, &info, nil, &d.handle))
}

// check is the package's check, remembering a lost device.
func (d *device) check(command string, result vk.Result) error {
	err := check(command, result)
	if errors.Is(err, driver.ErrLost) {
		d.lost = err
	}
	return err
}

func (d *device) Info() driver.Info { return d.info }

func (d *device) Submit(submitted driver.List) error {
	if d.lost != nil {
		return d.lost
	}
	l := submitted.(*list)
	if err := d.check("vkResetFences", d.vk.ResetFences(d.handle, 1, &l.fence)); err != nil {
		return err
	}
	var pins dynlib.Pins
	defer pins.Unpin()
	info := vk.SubmitInfo{SType: vk.StructureTypeSubmitInfo, CommandBufferCount: 1, PCommandBuffers: dynlib.Pin(&pins, &l.commands)}
	err := d.check("vkQueueSubmit", d.vk.QueueSubmit(d.queue, 1, &info, l.fence))
	if err == nil || d.lost != nil { // a list that loses the device is pending all the same
		d.inFlight, l.submitted = append(d.inFlight, l.fence), true
	}
	if d.lost != nil {
		_ = d.Wait()
	}
	return err
}

func (d *device) Wait() error {
	if len(d.inFlight) == 0 {
		return d.lost
	}
	result := d.vk.WaitForFences(d.handle, uint32(len(d.inFlight)), &d.inFlight[0], vk.True, uint64(d.timeout))
	d.inFlight = d.inFlight[:0]
	switch result {
	case vk.Success, vk.ErrorDeviceLost:
		return cmp.Or(d.check("vkWaitForFences", result), d.lost)
	case vk.Timeout:
		d.lost = fmt.Errorf("%w: %s did not finish its work in %v", driver.ErrLost, d.info.Name, d.timeout)
	default:
		d.lost = fmt.Errorf("%w: vkWaitForFences returned %v", driver.ErrLost, result)
	}
	d.hung = true
	return d.lost
}

func (d *device) Close() error {
	_ = d.Wait() // a loss is for Wait to report, and does not stop the closing
	if d.hung {
		return nil
	}
	if d.staging != nil {
		d.staging.Free()
	}
	d.vk.DestroyCommandPool(d.handle, d.pool, nil)
	d.vk.DestroyDevice(d.handle, nil)
	d.instance.release()
	return nil
}
