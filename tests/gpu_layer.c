// A layer for the OpenCL loader that makes any device look like a large one with memory of its own.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { GET_DEVICE_INFO = 3, MOST_ENTRIES = 512, COMPUTE_UNITS = 0x1002, UNIFIED_MEMORY = 0x1035 };

typedef int32_t (*GetInfo)(void *device, uint32_t property, size_t room, void *answer, size_t *size);
static GetInfo table[MOST_ENTRIES], next;

static int32_t get_device_info(void *device, uint32_t property, size_t room, void *answer, size_t *size) {
    const int32_t status = next(device, property, room, answer, size);
    if (answer && property == COMPUTE_UNITS) *(uint32_t *)answer = 100;
    if (answer && property == UNIFIED_MEMORY) *(uint32_t *)answer = 0;
    return status;
}

// The loader asks only for the version of the interface.
int32_t clGetLayerInfo(uint32_t property, size_t room, uint32_t *answer, size_t *size) {
    if (answer) *answer = 100;
    if (size) *size = sizeof *answer;
    return 0;
}

int32_t clInitLayer(uint32_t count, const GetInfo *target, uint32_t *own_count, const GetInfo **own) {
    *own_count = count < MOST_ENTRIES ? count : MOST_ENTRIES;
    *own = memcpy(table, target, *own_count * sizeof *table);
    next = table[GET_DEVICE_INFO];
    table[GET_DEVICE_INFO] = get_device_info;
    return 0;
}
