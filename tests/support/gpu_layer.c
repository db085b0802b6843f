// A layer for the OpenCL loader that makes a device look like another, as the environment says:
//   DEVICE_UNITS    the number of compute units
//   DEVICE_SHARES   1 if it shares the host's memory, 0 if it has its own
//   DEVICE_HALVES   1 if it has cl_khr_fp16, 0 if not
//   DEVICE_LONG     it has the embedded profile: 1 with 64-bit integers, 0 without
//   DEVICE_LARGEST  the most bytes in one buffer
//   DEVICE_GPU      it is a GPU if its name has this text
//   DEVICE_REJECTS  its compiler fails on any source with this text
// It also forgives less than a driver on a CPU: new buffers hold NaNs, and no kernel starts while one is
// mapped.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PIECES = 8 };

// PoCL lacks the extension, but its compiler has the arithmetic under another name.
static const char HALVES[] = "#if !defined cl_khr_fp16 && (defined __x86_64__ || defined __aarch64__)\n"
                             "typedef _Float16 Halves __attribute__((ext_vector_type(4)));\n"
                             "#define half4 Halves\n"
                             "#undef convert_half4\n"
                             "#undef convert_float4\n"
                             "#define convert_half4(v) __builtin_convertvector(v, Halves)\n"
                             "#define convert_float4(v) __builtin_convertvector(v, float4)\n"
                             "#endif\n";

static int mappings;
static cl_icd_dispatch table, next;

// The text that replaces the device's own, or NULL.
static const char *text_of(cl_device_info property) {
    const char *halves = getenv("DEVICE_HALVES"), *has_long = getenv("DEVICE_LONG");
    if (has_long && property == CL_DEVICE_PROFILE) return "EMBEDDED_PROFILE";
    if (property != CL_DEVICE_EXTENSIONS) return NULL;
    if (has_long) return *has_long == '1' ? "cl_khr_icd cles_khr_int64" : "cl_khr_icd";
    if (halves) return *halves == '1' ? "cl_khr_icd cl_khr_fp16" : "cl_khr_icd";
    return NULL;
}

static cl_int get_device_info(cl_device_id device, cl_device_info property, size_t room, void *answer,
                              size_t *size) {
    const char *text = text_of(property);
    if (text) {
        if (room > strlen(text)) memcpy(answer, text, strlen(text) + 1);
        if (size) *size = strlen(text) + 1;
        return CL_SUCCESS;
    }
    const cl_int status = next.clGetDeviceInfo(device, property, room, answer, size);
    const char *value = property == CL_DEVICE_MAX_COMPUTE_UNITS     ? getenv("DEVICE_UNITS")
                        : property == CL_DEVICE_HOST_UNIFIED_MEMORY ? getenv("DEVICE_SHARES")
                                                                    : NULL;
    if (answer && value) *(cl_uint *)answer = (cl_uint)strtoul(value, NULL, 10);
    if (answer && property == CL_DEVICE_MAX_MEM_ALLOC_SIZE && getenv("DEVICE_LARGEST"))
        *(cl_ulong *)answer = strtoull(getenv("DEVICE_LARGEST"), NULL, 10);
    if (answer && property == CL_DEVICE_TYPE && getenv("DEVICE_GPU")) {
        char name[256] = "";
        next.clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL);
        if (strstr(name, getenv("DEVICE_GPU"))) *(cl_device_type *)answer = CL_DEVICE_TYPE_GPU;
    }
    return status;
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t bytes, void *values,
                            cl_int *status) {
    values = memset(malloc(bytes), 0xff, bytes);
    cl_mem buffer = next.clCreateBuffer(context, flags | CL_MEM_COPY_HOST_PTR, bytes, values, status);
    free(values);
    return buffer;
}

static cl_program create_program(cl_context context, cl_uint count, const char **pieces,
                                 const size_t *lengths, cl_int *status) {
    const char *rejected = getenv("DEVICE_REJECTS"), *all[MOST_PIECES] = {""};
    if (strstr(pieces[0], "HALVES 1")) all[0] = HALVES;
    if (rejected && strstr(pieces[0], rejected)) all[0] = "#error rejected\n";
    memcpy(all + 1, pieces, count * sizeof *pieces);
    return next.clCreateProgramWithSource(context, count + 1, all, lengths, status);
}

static void *map(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags, size_t offset,
                 size_t bytes, cl_uint count, const cl_event *events, cl_event *event, cl_int *status) {
    mappings++;
    return next.clEnqueueMapBuffer(queue, buffer, blocks, flags, offset, bytes, count, events, event, status);
}

static cl_int unmap(cl_command_queue queue, cl_mem buffer, void *mapped, cl_uint count,
                    const cl_event *events, cl_event *event) {
    mappings--;
    return next.clEnqueueUnmapMemObject(queue, buffer, mapped, count, events, event);
}

static cl_int start_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                           const size_t *range, const size_t *group, cl_uint count, const cl_event *events,
                           cl_event *event) {
    if (mappings) return CL_INVALID_OPERATION;
    return next.clEnqueueNDRangeKernel(queue, kernel, rank, offset, range, group, count, events, event);
}

// The loader asks only for the version of the interface.
cl_int clGetLayerInfo(cl_layer_info property, size_t room, void *answer, size_t *size) {
    if (answer) *(cl_layer_api_version *)answer = CL_LAYER_API_VERSION_100;
    if (size) *size = sizeof(cl_layer_api_version);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count,
                   const cl_icd_dispatch **own) {
    const cl_uint known = sizeof table / sizeof(void *);
    *own_count = count < known ? count : known;
    memcpy(&next, target, *own_count * sizeof(void *));
    table = next;
    table.clGetDeviceInfo = get_device_info;
    table.clCreateBuffer = create_buffer;
    table.clCreateProgramWithSource = create_program;
    table.clEnqueueMapBuffer = map;
    table.clEnqueueUnmapMemObject = unmap;
    table.clEnqueueNDRangeKernel = start_kernel;
    *own = &table;
    return CL_SUCCESS;
}
