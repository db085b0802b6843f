// A layer for the OpenCL loader that makes a device look like another, as the environment says:
//   DEVICE_UNITS    the number of compute units
//   DEVICE_SHARES   1 if it shares the host's memory, 0 if it has its own
//   DEVICE_HALVES   1 if it has cl_khr_fp16, 0 if not
//   DEVICE_LARGEST  the most bytes in one buffer
//   DEVICE_GPU      it is a GPU if its name has this text
//   DEVICE_REJECTS  its compiler fails on any source with this text
// It also forgives less than a driver on a CPU: new buffers hold NaNs, and no kernel starts while one is
// mapped.
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    GET_DEVICE_INFO = 3,
    CREATE_BUFFER = 14,
    CREATE_PROGRAM = 26,
    MAP = 56,
    UNMAP = 58,
    START_KERNEL = 59
};
enum { MOST_ENTRIES = 512, MOST_PIECES = 8, INVALID_OPERATION = -59 };
enum { TYPE = 0x1000, COMPUTE_UNITS = 0x1002, LARGEST_BUFFER = 0x1010, NAME = 0x102b };
enum { EXTENSIONS = 0x1030, UNIFIED_MEMORY = 0x1035, TYPE_GPU = 1 << 2, COPY_HOST_MEMORY = 1 << 5 };

// PoCL lacks the extension, but its compiler has the arithmetic under another name.
static const char HALVES[] = "#if !defined cl_khr_fp16 && (defined __x86_64__ || defined __aarch64__)\n"
                             "typedef _Float16 Halves __attribute__((ext_vector_type(4)));\n"
                             "#define half4 Halves\n"
                             "#undef convert_half4\n"
                             "#undef convert_float4\n"
                             "#define convert_half4(v) __builtin_convertvector(v, Halves)\n"
                             "#define convert_float4(v) __builtin_convertvector(v, float4)\n"
                             "#endif\n";

typedef int32_t GetInfo(void *device, uint32_t property, size_t room, void *answer, size_t *size);
typedef void *CreateBuffer(void *context, uint64_t flags, size_t bytes, void *values, int32_t *status);
typedef void *CreateProgram(void *context, uint32_t count, const char **pieces, const size_t *lengths,
                            int32_t *status);
typedef void *Map(void *queue, void *buffer, uint32_t blocks, uint64_t flags, size_t offset, size_t bytes,
                  uint32_t count, void *events, void *event, int32_t *status);
typedef int32_t Unmap(void *queue, void *buffer, void *mapped, uint32_t count, void *events, void *event);
typedef int32_t StartKernel(void *queue, void *kernel, uint32_t rank, void *offset, void *range, void *group,
                            uint32_t count, void *events, void *event);
static int mappings;
static void *table[MOST_ENTRIES], *next[MOST_ENTRIES];

static int32_t get_device_info(void *device, uint32_t property, size_t room, void *answer, size_t *size) {
    if (property == EXTENSIONS && getenv("DEVICE_HALVES")) {
        const char *names = *getenv("DEVICE_HALVES") == '1' ? "cl_khr_icd cl_khr_fp16" : "cl_khr_icd";
        if (room > strlen(names)) memcpy(answer, names, strlen(names) + 1);
        if (size) *size = strlen(names) + 1;
        return 0;
    }
    const int32_t status = ((GetInfo *)next[GET_DEVICE_INFO])(device, property, room, answer, size);
    const char *value = property == COMPUTE_UNITS    ? getenv("DEVICE_UNITS")
                        : property == UNIFIED_MEMORY ? getenv("DEVICE_SHARES")
                                                     : NULL;
    if (answer && value) *(uint32_t *)answer = (uint32_t)strtoul(value, NULL, 10);
    if (answer && property == LARGEST_BUFFER && getenv("DEVICE_LARGEST"))
        *(uint64_t *)answer = strtoull(getenv("DEVICE_LARGEST"), NULL, 10);
    if (answer && property == TYPE && getenv("DEVICE_GPU")) {
        char name[256] = "";
        ((GetInfo *)next[GET_DEVICE_INFO])(device, NAME, sizeof name, name, NULL);
        if (strstr(name, getenv("DEVICE_GPU"))) *(uint64_t *)answer = TYPE_GPU;
    }
    return status;
}

static void *create_buffer(void *context, uint64_t flags, size_t bytes, void *values, int32_t *status) {
    values = memset(malloc(bytes), 0xff, bytes);
    void *buffer =
        ((CreateBuffer *)next[CREATE_BUFFER])(context, flags | COPY_HOST_MEMORY, bytes, values, status);
    free(values);
    return buffer;
}

static void *create_program(void *context, uint32_t count, const char **pieces, const size_t *lengths,
                            int32_t *status) {
    const char *rejected = getenv("DEVICE_REJECTS"), *all[MOST_PIECES] = {""};
    if (strstr(pieces[0], "HALVES 1")) all[0] = HALVES;
    if (rejected && strstr(pieces[0], rejected)) all[0] = "#error rejected\n";
    memcpy(all + 1, pieces, count * sizeof *pieces);
    return ((CreateProgram *)next[CREATE_PROGRAM])(context, count + 1, all, lengths, status);
}

static void *map(void *queue, void *buffer, uint32_t blocks, uint64_t flags, size_t offset, size_t bytes,
                 uint32_t count, void *events, void *event, int32_t *status) {
    mappings++;
    return ((Map *)next[MAP])(queue, buffer, blocks, flags, offset, bytes, count, events, event, status);
}

static int32_t unmap(void *queue, void *buffer, void *mapped, uint32_t count, void *events, void *event) {
    mappings--;
    return ((Unmap *)next[UNMAP])(queue, buffer, mapped, count, events, event);
}

static int32_t start_kernel(void *queue, void *kernel, uint32_t rank, void *offset, void *range, void *group,
                            uint32_t count, void *events, void *event) {
    if (mappings) return INVALID_OPERATION;
    return ((StartKernel *)next[START_KERNEL])(queue, kernel, rank, offset, range, group, count, events,
                                               event);
}

// The loader asks only for the version of the interface.
int32_t clGetLayerInfo(uint32_t property, size_t room, uint32_t *answer, size_t *size) {
    if (answer) *answer = 100;
    if (size) *size = sizeof *answer;
    return 0;
}

int32_t clInitLayer(uint32_t count, void *const *target, uint32_t *own_count, void ***own) {
    *own_count = count < MOST_ENTRIES ? count : MOST_ENTRIES;
    memcpy(next, target, *own_count * sizeof *next);
    *own = memcpy(table, next, sizeof table);
    table[GET_DEVICE_INFO] = (void *)get_device_info;
    table[CREATE_BUFFER] = (void *)create_buffer;
    table[CREATE_PROGRAM] = (void *)create_program;
    table[MAP] = (void *)map;
    table[UNMAP] = (void *)unmap;
    table[START_KERNEL] = (void *)start_kernel;
    return 0;
}
