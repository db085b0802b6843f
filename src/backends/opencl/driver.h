// The part of OpenCL 1.2 that GpuAcc uses. The driver is found at run time, so the library loads without one.
// It is declared here so that a build needs no headers but libc's; a test compares it with those of Khronos.
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct ClPlatform ClPlatform;
typedef struct ClDevice ClDevice;
typedef struct ClContext ClContext;
typedef struct ClQueue ClQueue;
typedef struct ClBuffer ClBuffer;
typedef struct ClProgram ClProgram;
typedef struct ClKernel ClKernel;
typedef struct ClEvent ClEvent;
typedef int32_t ClStatus; // 0 for success
typedef void ClContextCallback(const char *, const void *, size_t, void *);
typedef void ClBuildCallback(ClProgram *, void *);

enum {
    CL_DEVICE_TYPE_GPU = 1 << 2,
    CL_QUEUE_PROFILING_ENABLE = 1 << 1,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_MEM_READ_ONLY = 1 << 2,
    CL_MEM_ALLOC_HOST_PTR = 1 << 4,
    CL_MAP_READ = 1 << 0,
    CL_MAP_WRITE = 1 << 1,
    CL_MAP_WRITE_INVALIDATE_REGION = 1 << 2,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    CL_DEVICE_NAME = 0x102b,
    CL_DRIVER_VERSION = 0x102d,
    CL_DEVICE_PROFILE = 0x102e,
    CL_DEVICE_VERSION = 0x102f,
    CL_DEVICE_EXTENSIONS = 0x1030,
    CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11b0,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
};

#define CL_ANSWER size_t, void *, size_t *               // the room, the answer, and its size
#define CL_EVENTS uint32_t, ClEvent *const *, ClEvent ** // those to wait for, and the command's own
#define CL_FUNCTIONS(F)                                                                                      \
    F(ClStatus, GetPlatformIDs, uint32_t, ClPlatform **, uint32_t *)                                         \
    F(ClStatus, GetDeviceIDs, ClPlatform *, uint64_t, uint32_t, ClDevice **, uint32_t *)                     \
    F(ClStatus, GetDeviceInfo, ClDevice *, uint32_t, CL_ANSWER)                                              \
    F(ClContext *, CreateContext, const intptr_t *, uint32_t, ClDevice *const *, ClContextCallback *,        \
      void *, ClStatus *)                                                                                    \
    F(ClQueue *, CreateCommandQueue, ClContext *, ClDevice *, uint64_t, ClStatus *)                          \
    F(ClBuffer *, CreateBuffer, ClContext *, uint64_t, size_t, void *, ClStatus *)                           \
    F(ClProgram *, CreateProgramWithSource, ClContext *, uint32_t, const char **, const size_t *,            \
      ClStatus *)                                                                                            \
    F(ClProgram *, CreateProgramWithBinary, ClContext *, uint32_t, ClDevice *const *, const size_t *,        \
      const unsigned char **, ClStatus *, ClStatus *)                                                        \
    F(ClStatus, BuildProgram, ClProgram *, uint32_t, ClDevice *const *, const char *, ClBuildCallback *,     \
      void *)                                                                                                \
    F(ClStatus, GetProgramInfo, ClProgram *, uint32_t, CL_ANSWER)                                            \
    F(ClStatus, GetProgramBuildInfo, ClProgram *, ClDevice *, uint32_t, CL_ANSWER)                           \
    F(ClKernel *, CreateKernel, ClProgram *, const char *, ClStatus *)                                       \
    F(ClStatus, SetKernelArg, ClKernel *, uint32_t, size_t, const void *)                                    \
    F(ClStatus, GetKernelWorkGroupInfo, ClKernel *, ClDevice *, uint32_t, CL_ANSWER)                         \
    F(ClStatus, EnqueueNDRangeKernel, ClQueue *, ClKernel *, uint32_t, const size_t *, const size_t *,       \
      const size_t *, CL_EVENTS)                                                                             \
    F(ClStatus, EnqueueReadBuffer, ClQueue *, ClBuffer *, uint32_t, size_t, size_t, void *, CL_EVENTS)       \
    F(ClStatus, EnqueueWriteBuffer, ClQueue *, ClBuffer *, uint32_t, size_t, size_t, const void *,           \
      CL_EVENTS)                                                                                             \
    F(void *, EnqueueMapBuffer, ClQueue *, ClBuffer *, uint32_t, uint64_t, size_t, size_t, CL_EVENTS,        \
      ClStatus *)                                                                                            \
    F(ClStatus, EnqueueUnmapMemObject, ClQueue *, ClBuffer *, void *, CL_EVENTS)                             \
    F(ClStatus, Finish, ClQueue *)                                                                           \
    F(ClStatus, GetEventProfilingInfo, ClEvent *, uint32_t, CL_ANSWER)                                       \
    F(ClStatus, ReleaseEvent, ClEvent *)                                                                     \
    F(ClStatus, ReleaseKernel, ClKernel *)                                                                   \
    F(ClStatus, ReleaseProgram, ClProgram *)                                                                 \
    F(ClStatus, ReleaseMemObject, ClBuffer *)                                                                \
    F(ClStatus, ReleaseCommandQueue, ClQueue *)                                                              \
    F(ClStatus, ReleaseContext, ClContext *)

// clFinish is cl.Finish, once driver_devices has found a device.
#define CL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
typedef struct {
    CL_FUNCTIONS(CL_MEMBER)
} Driver;
extern Driver cl;

enum { MAX_DEVICES = 32 };

// The devices of every platform. If there are none, the error says why.
int driver_devices(ClDevice *devices[MAX_DEVICES], Error *reason);
// False in the child of a fork, where the driver has lost its threads and any call might hang.
bool driver_is_alive(Error *reason);

typedef struct {
    char text[256];
} DeviceText;
DeviceText device_text(ClDevice *device, uint32_t property);
// For a property of 32 or 64 bits. 0 if the driver does not say.
uint64_t device_number(ClDevice *device, uint32_t property);
bool device_has_extension(ClDevice *device, const char *name);

// Fails, as in "cannot build a kernel: OpenCL error -11", unless the status is success.
bool cl_check(ClStatus status, const char *action, Error *error);
