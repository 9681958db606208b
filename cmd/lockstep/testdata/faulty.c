// A Vulkan library that passes calls to the system's, and calls each device a GPU. At FAULT_AT, which is "load" or a
// command's name, it adds a line to the file $FAULT_LOG, and aborts or else hangs if HANG is 1.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef DEVICE_TYPE
#define DEVICE_TYPE 2 // discrete; 1 is integrated
#endif

static void strike(const char *step) {
	if (strcmp(step, FAULT_AT) != 0) return;
	FILE *log = fopen(getenv("FAULT_LOG"), "a");
	fputs("struck\n", log);
	fclose(log);
	while (HANG) pause();
	fputs("faulty: giving up\n", stderr);
	abort();
}

__attribute__((constructor)) static void load(void) { strike("load"); }

struct properties2 {
	uint32_t sType;
	void *pNext;
	uint32_t apiVersion, driverVersion, vendorID, deviceID, deviceType;
};

static void (*realProperties)(void *, struct properties2 *);

static void properties(void *device, struct properties2 *p) {
	realProperties(device, p);
	p->deviceType = DEVICE_TYPE;
}

static void fault(void) { strike(FAULT_AT); }

void *vkGetInstanceProcAddr(void *instance, const char *name) {
	void *(*lookup)(void *, const char *) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
	void *real = lookup(instance, name);
	if (real && strcmp(name, FAULT_AT) == 0) return fault;
	if (real && strcmp(name, "vkGetPhysicalDeviceProperties2") == 0) {
		realProperties = real;
		return properties;
	}
	return real;
}
