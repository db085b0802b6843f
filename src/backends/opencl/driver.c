#include "backends/opencl/driver.h"

#include "base/maths.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Driver cl;

// Made once and never released: drivers start threads, and do not survive being unloaded.
static struct {
    pid_t process;
    ClDevice *devices[MAX_DEVICES];
    int count;
    Error reason;
} found;

static bool load_functions(Error *error) {
#define CL_NAME(result, name, ...) "cl" #name "\0"
    static const char NAMES[] = CL_FUNCTIONS(CL_NAME);
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) library = dlopen("libOpenCL.so", RTLD_NOW | RTLD_LOCAL); // as some boards' vendors name it
    if (!library) return FAIL(error, "there is no OpenCL library: %s", dlerror());
    char *slot = (char *)&cl;
    for (const char *name = NAMES; *name; name += strlen(name) + 1, slot += sizeof(void *)) {
        void *function = dlsym(library, name);
        if (!function) return FAIL(error, "the OpenCL library lacks %s", name);
        memcpy(slot, &function, sizeof function);
    }
    return true;
}

static void find_devices(void) {
    if (!load_functions(&found.reason)) return;
    found.process = getpid();
    error_set(&found.reason, "OpenCL finds no device");
    ClPlatform *platforms[MAX_DEVICES];
    uint32_t platform_count = 0;
    if (cl.GetPlatformIDs(MAX_DEVICES, platforms, &platform_count)) return;
    for (uint32_t i = 0; i < MIN(platform_count, MAX_DEVICES); i++) {
        uint32_t count = 0, room = (uint32_t)(MAX_DEVICES - found.count);
        if (!cl.GetDeviceIDs(platforms[i], UINT32_MAX, room, found.devices + found.count, &count))
            found.count += (int)MIN(count, room);
    }
}

int driver_devices(ClDevice *devices[MAX_DEVICES], Error *reason) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_devices);
    if (!found.count) error_set(reason, "%s", found.reason.text);
    memcpy(devices, found.devices, sizeof found.devices);
    return found.count && driver_is_alive(reason) ? found.count : 0;
}

bool driver_is_alive(Error *reason) {
    return found.process == getpid() || FAIL(reason, "OpenCL cannot be used after a fork");
}

DeviceText device_text(ClDevice *device, uint32_t property) {
    DeviceText answer = {""};
    cl.GetDeviceInfo(device, property, sizeof answer.text - 1, answer.text, NULL);
    return answer;
}

uint64_t device_number(ClDevice *device, uint32_t property) {
    uint64_t answer = 0; // the machine is little-endian
    cl.GetDeviceInfo(device, property, sizeof answer, &answer, NULL);
    return answer;
}

bool device_has_extension(ClDevice *device, const char *name) {
    size_t size = 0;
    cl.GetDeviceInfo(device, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *names = calloc(size + 1, 1);
    const bool has =
        names && !cl.GetDeviceInfo(device, CL_DEVICE_EXTENSIONS, size, names, NULL) && strstr(names, name);
    free(names);
    return has;
}

bool cl_check(ClStatus status, const char *action, Error *error) {
    const bool exhausted = status >= -6 && status <= -4;
    return !status || FAIL(error, "cannot %s: OpenCL error %d%s", action, status,
                           exhausted ? ", out of memory or resources" : "");
}
