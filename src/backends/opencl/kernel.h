// Putting a kernel together: macros that choose its variant, and named arguments.
//
// Whatever is defined becomes part of the source, and each new source costs a compilation. So types and
// algorithms are defined, and shapes are passed. A failure is remembered, and reported by kernel_launch.
#pragma once

#include "backends/opencl/queue.h"
#include "backends/walk.h"

// The files in kernels/.
extern const char OPENCL_COMMON[], OPENCL_ATTENTION[], OPENCL_CONVOLVE[], OPENCL_GATHER[],
    OPENCL_GROUP_NORM[], OPENCL_INTEGERS[], OPENCL_MAP[], OPENCL_MOVE[], OPENCL_MULTIPLY[], OPENCL_REDUCE[],
    OPENCL_RESIZE[], OPENCL_ROWS[];

enum { MAX_ARGUMENTS = 160 }; // every device takes 1024 bytes of them

typedef struct {
    char text[6144];
    size_t length;
} Source;

typedef struct {
    Planner *planner;
    Arena *temporary; // lives until the plan is loaded
    Job *job;
    const char *family; // as in "convolve"
    bool failed;

    Source macros, parameters, epilogue;
    Name variant; // as in "_pointwise_teams"
    int32_t arguments[MAX_ARGUMENTS];
    int argument_count;
    Weights *weights;
} Kernel;

// Fails, for `reason` unless that is NULL and the planner's error is set already.
void kernel_fail(Kernel *kernel, const char *reason);

__attribute__((format(printf, 3, 4))) void write_source(Kernel *kernel, Source *source, const char *format,
                                                        ...);
#define DEFINE(kernel, format, ...)                                                                          \
    write_source(kernel, &(kernel)->macros, "#define " format "\n", __VA_ARGS__)
__attribute__((format(printf, 1, 2))) Name name_of(const char *format, ...);
// Adds a word to the step's name in profiles.
void name_variant(Kernel *kernel, const char *word);
// Defines a macro as 0 or 1, and in that case names the variant after it.
void define_flag(Kernel *kernel, const char *macro, bool is_set);

// Each returns the parameter's name, which is made up if `name` is NULL.
Name pass_int(Kernel *kernel, const char *name, int64_t value);
Name pass_float(Kernel *kernel, const char *name, float value);
// One int for each of the names, which spaces separate.
void pass_ints(Kernel *kernel, const char *names, const int64_t *values);
#define PASS(kernel, names, ...) pass_ints(kernel, names, (const int64_t[]){__VA_ARGS__})

// An array of the OpenCL type `type`, which the caller fills. NULL on failure.
void *pass_table(Kernel *kernel, const char *name, const char *type, size_t bytes);
// A table for `locate`: operand `operand` of the walk, from dimension `first` outwards.
void pass_axes(Kernel *kernel, const char *name, const Walk *walk, int first, int operand);
// Room in the plan's buffer, which is this step's alone. Returns its offset.
size_t reserve_scratch(Kernel *kernel, size_t bytes);
// An array of `type` at such an offset, through which one launch of a step leaves values for the next.
void pass_scratch(Kernel *kernel, const char *name, const char *type, size_t offset);
// Defines REPORT_FAULT, with which the kernel makes the run fail for this reason.
void pass_fault(Kernel *kernel, const char *reason);

// These give the kernel its `weights`: the constant in some `layout`, any number that identifies the
// contents. The first is false if the device does not hold them yet. The second takes NULL for want of
// memory.
bool find_weights(Kernel *kernel, const Tensor *tensor, uint64_t layout);
void add_weights(Kernel *kernel, const Tensor *tensor, uint64_t layout, const void *values, size_t bytes);
void release_unheld_weights(Device *device);

// For "x": x_pitch, x1(index) and x4(index, n), which read the stored values. `whole` promises that the
// kernel takes complete fours, from columns that are multiples of 4, whenever the rows allow it.
void pass_input(Kernel *kernel, const char *name, const Tensor *tensor, bool whole);
// The tensor's zero point, as NAME_zero of the type of a sum.
void pass_zero_point(Kernel *kernel, const char *name, const Tensor *tensor);
// The step's output: y_pitch, y1(index, value), y4(index, value, n), and to_stored, which converts a float4.
void pass_output(Kernel *kernel, bool whole);
// Whether the tensor's rows consist of aligned fours.
bool is_in_fours(const Tensor *tensor);
// The OpenCL type of an element.
const char *stored_type(Type type);

// Adds a launch to the step, over items_x by items_y teams, and clears the kernel for the next.
bool kernel_launch(Kernel *kernel, const char *source, int64_t items_x, int64_t items_y, int64_t team);
// The size of team, a power of two, that fills the device when each of `items` has a loop of `length`.
int64_t team_size(const Kernel *kernel, int64_t items, int64_t length);
// The number of work-items that keeps the device busy.
int64_t enough_items(const Kernel *kernel);

static inline bool is_real(const Tensor *tensor) {
    return tensor->type == TYPE_F32 || tensor->type == TYPE_F16;
}

// Whether the constant is float32, but stored in 8 bits behind a DEQUANTIZE, without blocks.
static inline bool is_stored_in_bytes(const Tensor *tensor) {
    const Constant *constant = tensor->constant;
    return tensor->type == TYPE_F32 && type_is_8_bit(constant->stored_type) && !constant->stored_quant.block;
}
