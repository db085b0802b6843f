#include "backends/opencl/device.h"

#include "backends/backend.h"
#include "base/maths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool gpu_name(int index, char *name, size_t size) {
    ClDevice *devices[MAX_DEVICES];
    if (index < 0 || index >= driver_devices(devices, NULL)) return false;
    snprintf(name, size, "%s", device_text(devices[index], CL_DEVICE_NAME).text);
    return true;
}

static bool is_wanted(ClDevice *device, int index, const char *wanted) {
    if (!*wanted) return device_number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU;
    if (!wanted[strspn(wanted, "0123456789")]) return strtol(wanted, NULL, 10) == index;
    return strcasestr(device_text(device, CL_DEVICE_NAME).text, wanted);
}

static ClDevice *choose(ClDevice *const *devices, int count, const char *wanted, Error *error) {
    for (int i = 0; i < count; i++)
        if (is_wanted(devices[i], i, wanted)) return devices[i];
    if (!*wanted) return devices[0];
    error_set(error, "option gpu-device matches none of these");
    for (int i = 0; error && i < count; i++) {
        const Error start = *error;
        error_set(error, "%s%s %d '%s'", start.text, i ? "," : ":", i,
                  device_text(devices[i], CL_DEVICE_NAME).text);
    }
    return NULL;
}

// The embedded profile makes `long` optional, and the source that every kernel starts with uses it.
static bool has_long(ClDevice *device, Error *reason) {
    return strcmp(device_text(device, CL_DEVICE_PROFILE).text, "EMBEDDED_PROFILE") != 0 ||
           device_has_extension(device, "cles_khr_int64") ||
           FAIL(reason, "%s has no 64-bit integers", device_text(device, CL_DEVICE_NAME).text);
}

// Of the records' meaning, not of the library: a record's key already covers the source that it is for.
#define RECORDS_VERSION "0.1.0"

static Store open_store(const Device *device, const char *kind, const char *path, bool writable) {
    char identity[4 * sizeof(DeviceText)];
    snprintf(identity, sizeof identity, "%s\n%s\n%s\n%s\n%s", kind, RECORDS_VERSION,
             device_text(device->id, CL_DEVICE_NAME).text, device_text(device->id, CL_DEVICE_VERSION).text,
             device_text(device->id, CL_DRIVER_VERSION).text);
    Store store = {.path = path,
                   .identity = hash_bytes(1, identity, strlen(identity)),
                   .writable = writable,
                   .log_level = device->options->log_level};
    store_load(&store);
    return store;
}

static void describe(Device *device) {
    const Options *options = device->options;
    size_t extents[16] = {1, 1, 1};
    cl.GetDeviceInfo(device->id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof extents, extents, NULL);
    memcpy(device->largest_group, extents, sizeof device->largest_group);
    device->shares_memory = device_number(device->id, CL_DEVICE_HOST_UNIFIED_MEMORY);
    device->multiplies_halves = options->fp16 && device_has_extension(device->id, "cl_khr_fp16");
    device->units = (int64_t)device_number(device->id, CL_DEVICE_MAX_COMPUTE_UNITS);
    device->largest_buffer = MIN(device_number(device->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE), INT32_MAX);
    device->binaries = open_store(device, "programs", options->cache_file, options->saves_cache);
    device->groups =
        open_store(device, "work-groups", options->gpu.tuning_file, options->gpu.tuning_level > 0);
}

bool device_open(const Options *options, void **opened, Error *error) {
    ClDevice *devices[MAX_DEVICES];
    const int count = driver_devices(devices, error);
    if (!count) return true;
    ClDevice *id = choose(devices, count, options->gpu.device, error);
    if (!id) return false;
    if (!has_long(id, error)) return true;
    ClStatus status = 0;
    ClContext *context = cl.CreateContext(NULL, 1, &id, NULL, NULL, &status);
    if (!cl_check(status, "open the device", error)) return true;
    Device *device = malloc(sizeof *device);
    if (!device) {
        cl.ReleaseContext(context);
        return OUT_OF_MEMORY(error);
    }
    *device = (Device){.options = options, .id = id, .context = context};
    pthread_mutex_init(&device->mutex, NULL);
    describe(device);
    log_message(options->log_level, LOG_INFO, "GpuAcc runs on %s", device_text(id, CL_DEVICE_NAME).text);
    *opened = device;
    return true;
}

static ClProgram *program_in(const Record *record) {
    ClProgram *program = NULL;
    if (record) memcpy(&program, record->bytes, sizeof(ClProgram *));
    return program;
}

void device_close(void *opened) {
    Device *device = opened;
    if (!driver_is_alive(NULL)) return;
    for (const Record *record = device->programs.records; record; record = record->next)
        cl.ReleaseProgram(program_in(record));
    cl.ReleaseContext(device->context);
    arena_free(&device->programs.arena);
    arena_free(&device->binaries.arena);
    arena_free(&device->groups.arena);
    pthread_mutex_destroy(&device->mutex);
    free(device);
}

static void append_build_log(const Device *device, ClProgram *program, Error *error) {
    size_t size = 0;
    cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log && !cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL)) {
        const Error start = *error;
        error_set(error, "%s: %.*s", start.text, (int)strcspn(log, "\n"), log);
    }
    free(log);
}

// Takes the program. Warnings are off because some compilers count them aloud on standard error.
static ClProgram *build(const Device *device, ClProgram *program, ClStatus status, Error *error) {
    if (!status) status = cl.BuildProgram(program, 1, &device->id, "-w", NULL, NULL);
    if (cl_check(status, "build a kernel", error)) return program;
    if (program && error) append_build_log(device, program, error);
    if (program) cl.ReleaseProgram(program);
    return NULL;
}

static ClProgram *restore(const Device *device, const Record *binary) {
    if (!binary) return NULL;
    ClStatus status = 0;
    const size_t size = binary->size;
    const unsigned char *bytes = binary->bytes;
    ClProgram *program =
        cl.CreateProgramWithBinary(device->context, 1, &device->id, &size, &bytes, NULL, &status);
    return build(device, program, status, NULL);
}

static void keep_binary(Device *device, ClProgram *program, uint64_t key) {
    size_t size = 0;
    cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    void *bytes = size ? malloc(size) : NULL;
    if (bytes && !cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL))
        store_add(&device->binaries, key, bytes, size);
    free(bytes);
}

static ClProgram *compile(Device *device, const char **pieces, int count, uint64_t key, Error *error) {
    log_message(device->options->log_level, LOG_DEBUG, "compiling a kernel");
    ClStatus status = 0;
    ClProgram *program = cl.CreateProgramWithSource(device->context, (uint32_t)count, pieces, NULL, &status);
    program = build(device, program, status, error);
    if (program && device->binaries.writable && *device->binaries.path) keep_binary(device, program, key);
    return program;
}

ClProgram *device_program(Device *device, const char **pieces, int count, uint64_t key, Error *error) {
    ClProgram *program = program_in(store_find(&device->programs, key));
    if (program) return program;
    program = restore(device, store_find(&device->binaries, key));
    if (!program) program = compile(device, pieces, count, key, error);
    if (!program) return NULL;
    store_add(&device->programs, key, &program, sizeof(ClProgram *));
    if (store_find(&device->programs, key)) return program;
    cl.ReleaseProgram(program);
    error_out_of_memory(error);
    return NULL;
}

ClBuffer *device_buffer(const Device *device, uint64_t flags, size_t bytes, Error *error) {
    if (bytes > device->largest_buffer) {
        error_set(error, "a buffer of %zu bytes is over the device's limit of %zu", bytes,
                  device->largest_buffer);
        return NULL;
    }
    ClStatus status = 0;
    ClBuffer *buffer = cl.CreateBuffer(device->context, flags, MAX(bytes, 1), NULL, &status);
    return cl_check(status, "allocate device memory", error) ? buffer : NULL;
}
