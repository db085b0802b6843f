#include "backends/opencl/driver.h"

#include "base/maths.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Driver cl;

// The ICD loader, which serves every installed driver, and then the names under which the vendors of boards
// ship a driver that is used without it.
static const char *const LIBRARIES[] = {"libOpenCL.so.1", "libOpenCL.so", "libGLES_mali.so", "libmali.so",
                                        "libmali.so.1"};

// Made once and never released: drivers start threads, and do not survive being unloaded.
static struct {
    pid_t process;
    ClDevice *devices[MAX_DEVICES];
    int count;
    Error reason;
} found;

// Binding is lazy because a board's library also holds graphics, whose window system may be missing.
static bool load_functions(const char *file, Error *error) {
#define CL_NAME(result, name, ...) "cl" #name "\0"
    static const char NAMES[] = CL_FUNCTIONS(CL_NAME);
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return FAIL(error, "%s", dlerror());
    char *slot = (char *)&cl;
    for (const char *name = NAMES; *name; name += strlen(name) + 1, slot += sizeof(void *)) {
        void *function = dlsym(library, name);
        if (!function) return FAIL(error, "it lacks %s", name);
        memcpy(slot, &function, sizeof function);
    }
    return true;
}

static bool list_devices(Error *error) {
    ClPlatform *platforms[MAX_DEVICES];
    uint32_t platform_count = 0;
    if (cl.GetPlatformIDs(MAX_DEVICES, platforms, &platform_count) || !platform_count)
        return FAIL(error, "it lists no platform");
    for (uint32_t i = 0; i < MIN(platform_count, MAX_DEVICES); i++) {
        uint32_t count = 0, room = (uint32_t)(MAX_DEVICES - found.count);
        if (!cl.GetDeviceIDs(platforms[i], UINT32_MAX, room, found.devices + found.count, &count))
            found.count += (int)MIN(count, room);
    }
    return found.count || FAIL(error, "it lists no device");
}

static void find_devices(void) {
    found.process = getpid();
    error_set(&found.reason, "OpenCL finds no device. Tried");
    for (int i = 0; i < COUNT_OF(LIBRARIES); i++) {
        Error fault;
        if (load_functions(LIBRARIES[i], &fault) && list_devices(&fault)) return;
        // The dynamic linker's message starts with the file's name, unless it is about another file.
        const size_t length = strlen(LIBRARIES[i]);
        const bool repeats = !strncmp(fault.text, LIBRARIES[i], length) && fault.text[length] == ':';
        const Error start = found.reason;
        error_set(&found.reason, "%s%s %s (%s)", start.text, i ? "," : "", LIBRARIES[i],
                  fault.text + (repeats ? length + 2 : 0));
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
