#include "backends/opencl/kernel.h"

#include "base/maths.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_SCALAR = 3 }; // after `in`, `out` and `weights`

void kernel_fail(Kernel *kernel, const char *reason) {
    if (reason && !kernel->failed) error_set(kernel->planner->error, "%s", reason);
    kernel->failed = true;
}

void write_source(Kernel *kernel, Source *source, const char *format, ...) {
    const size_t room = sizeof source->text - source->length;
    va_list arguments;
    va_start(arguments, format);
    const size_t length = (size_t)vsnprintf(source->text + source->length, room, format, arguments);
    va_end(arguments);
    if (length < room)
        source->length += length;
    else
        kernel_fail(kernel, "the kernel is too long");
}

Name name_of(const char *format, ...) {
    Name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

void name_variant(Kernel *kernel, const char *word) {
    kernel->variant = name_of("%s_%s", kernel->variant.text, word);
    for (char *c = kernel->variant.text; *c; c++)
        if (*c >= 'A' && *c <= 'Z') *c += 'a' - 'A';
}

void define_flag(Kernel *kernel, const char *macro, bool is_set) {
    DEFINE(kernel, "%s %d", macro, is_set);
    if (is_set) name_variant(kernel, macro);
}

static Name pass(Kernel *kernel, const char *type, const char *name, const void *value) {
    const Name given = name ? name_of("%s", name) : name_of("p%d", kernel->argument_count);
    write_source(kernel, &kernel->parameters, ", %s %s", type, given.text);
    if (kernel->argument_count < MAX_ARGUMENTS)
        memcpy(&kernel->arguments[kernel->argument_count++], value, sizeof(int32_t));
    else
        kernel_fail(kernel, "the kernel has too many arguments");
    return given;
}

Name pass_int(Kernel *kernel, const char *name, int64_t value) {
    if (value != (int32_t)value) kernel_fail(kernel, "a size does not fit 32 bits");
    return pass(kernel, "int", name, &(int32_t){(int32_t)value});
}

Name pass_float(Kernel *kernel, const char *name, float value) {
    return pass(kernel, "float", name, &value);
}

void pass_ints(Kernel *kernel, const char *names, const int64_t *values) {
    for (; *names; names += strspn(names, " ")) {
        const int length = (int)strcspn(names, " ");
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): there are as many values as names
        pass_int(kernel, name_of("%.*s", length, names).text, *values++);
        names += length;
    }
}

size_t reserve_scratch(Kernel *kernel, size_t bytes) {
    Queue *queue = kernel->job->queue;
    const size_t offset = queue->size;
    queue->size += (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT);
    return offset;
}

void pass_scratch(Kernel *kernel, const char *name, const char *type, size_t offset) {
    DEFINE(kernel, "%s ((global %s *)(out + %s))", name, type, pass_int(kernel, NULL, (int64_t)offset).text);
}

// Several work-items may raise the flag at once, so they do it atomically.
void pass_fault(Kernel *kernel, const char *reason) {
    Job *job = kernel->job;
    job->fault = reason;
    job->flag_offset = reserve_scratch(kernel, sizeof job->flag);
    pass_scratch(kernel, "fault_flag", "int", job->flag_offset);
    DEFINE(kernel, "REPORT_FAULT %s", "atomic_or(fault_flag, 1)");
}

// Returns where in the buffer the values will lie.
static int64_t add_table(Kernel *kernel, const void *values, size_t bytes) {
    Queue *queue = kernel->job->queue;
    Table *table = ARENA_NEW(kernel->temporary, Table, 1);
    if (!table || !values) {
        kernel_fail(kernel, "out of memory");
        return 0;
    }
    *table = (Table){queue->tables, values, reserve_scratch(kernel, bytes), bytes};
    if (bytes) queue->tables = table;
    return (int64_t)table->offset;
}

void *pass_table(Kernel *kernel, const char *name, const char *type, size_t bytes) {
    void *values = arena_alloc(kernel->temporary, bytes, 1);
    DEFINE(kernel, "%s ((global const %s *)(in + %s))", name, type,
           pass_int(kernel, NULL, add_table(kernel, values, bytes)).text);
    return values;
}

void pass_axes(Kernel *kernel, const char *name, const Walk *walk, int first, int operand) {
    int32_t *table = pass_table(kernel, name, "int", (1 + 2 * (size_t)walk->rank) * sizeof *table);
    if (!table) return;
    *table++ = walk->rank - first;
    for (int d = first; d < walk->rank; d++) {
        *table++ = (int32_t)walk->extent[d];
        *table++ = (int32_t)walk->stride[d][operand];
    }
}

const char *stored_type(Type type) {
    static const char NAMES[][6] = {[TYPE_F32] = "float",
                                    [TYPE_F16] = "half",
                                    [TYPE_I4] = "char",
                                    [TYPE_I8] = "char",
                                    [TYPE_U8] = "uchar",
                                    [TYPE_I16] = "short",
                                    [TYPE_I32] = "int",
                                    [TYPE_I64] = "long",
                                    [TYPE_BOOL] = "uchar",
                                    // These are only moved.
                                    [TYPE_U16] = "short",
                                    [TYPE_U32] = "int",
                                    [TYPE_U64] = "long",
                                    [TYPE_C64] = "long"};
    return NAMES[type];
}

bool is_in_fours(const Tensor *tensor) {
    return tensor_columns(tensor) % 4 == 0 && tensor->pitch % 4 == 0 &&
           tensor->device_offset % (4 * type_size(tensor->type)) == 0;
}

static const char *access_to(const Tensor *tensor, bool whole) {
    return whole && is_in_fours(tensor) ? "whole" : "part";
}

void pass_input(Kernel *kernel, const char *name, const Tensor *tensor, bool whole) {
    const char *type = stored_type(tensor->type);
    const Name at = pass_int(kernel, NULL,
                             tensor->constant ? add_table(kernel, constant_data(tensor), tensor_bytes(tensor))
                                              : (int64_t)tensor->device_offset);
    const Name place = name_of("(global const %s *)(in + %s) + (i)", type, at.text);
    pass_int(kernel, name_of("%s_pitch", name).text, tensor->pitch);
    DEFINE(kernel, "%s1(i) get_%s(%s)", name, type, place.text);
    DEFINE(kernel, "%s4(i, n) get_%s_%s(%s, n)", name, access_to(tensor, whole), type, place.text);
}

void pass_zero_point(Kernel *kernel, const char *name, const Tensor *tensor) {
    if (is_real(tensor))
        DEFINE(kernel, "%s_zero 0.0f", name);
    else
        pass_int(kernel, name_of("%s_zero", name).text, tensor->quant.zero_point);
}

void pass_output(Kernel *kernel, bool whole) {
    const Tensor *tensor = step_output(kernel->job->step);
    const char *type = stored_type(tensor->type), *held = is_real(tensor) ? "float" : type;
    const Name place = name_of("(global %s *)(out + y_at) + (i)", type);
    PASS(kernel, "y_at y_pitch", (int64_t)tensor->device_offset, tensor->pitch);
    DEFINE(kernel, "y1(i, v) put_%s(%s, v)", type, place.text);
    DEFINE(kernel, "y4(i, v, n) put_%s_%s(%s, v, n)", access_to(tensor, whole), type, place.text);
    DEFINE(kernel, "to_stored convert_%s4", held);
    DEFINE(kernel, "to_four(v) (%s4)(v)", held);
}

int64_t enough_items(const Kernel *kernel) {
    return 256 * kernel->job->queue->device->units;
}

int64_t team_size(const Kernel *kernel, int64_t items, int64_t length) {
    enum { SHORTEST_SHARE = 2 };
    int64_t team = 1;
    while (team < LARGEST_TEAM && 2 * team * SHORTEST_SHARE <= length && items * team < enough_items(kernel))
        team *= 2;
    return team;
}

static bool create(const Kernel *kernel, const char *source, Launch *launch) {
    Device *device = kernel->job->queue->device;
    Error *error = kernel->planner->error;
    // Any change to this text, even of a name, makes users' stored binaries and tunings for it useless.
    const char *pieces[] = {kernel->macros.text, OPENCL_COMMON, source};
    for (int i = 0; i < COUNT_OF(pieces); i++)
        launch->key = hash_bytes(launch->key, pieces[i], strlen(pieces[i]));
    ClProgram *program = device_program(device, pieces, COUNT_OF(pieces), launch->key, error);
    if (!program) return false;

    ClStatus status = 0;
    launch->kernel = cl.CreateKernel(program, "run", &status);
    for (int i = 0; !status && i < kernel->argument_count; i++)
        status = cl.SetKernelArg(launch->kernel, (uint32_t)(FIRST_SCALAR + i), sizeof(int32_t),
                                 &kernel->arguments[i]);
    if (!status)
        status = cl.GetKernelWorkGroupInfo(launch->kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE,
                                           sizeof launch->most, &launch->most, NULL);
    launch->most = MIN(launch->most, LARGEST_GROUP);
    return cl_check(status, "create a kernel", error);
}

bool kernel_launch(Kernel *kernel, const char *source, int64_t items_x, int64_t items_y, int64_t team) {
    PASS(kernel, "items_x items_y", items_x, items_y);
    define_flag(kernel, "TEAMS", team > 1);
    DEFINE(kernel, "LARGEST_GROUP %d", LARGEST_GROUP);
    DEFINE(kernel,
           "PARAMETERS global const char *restrict in, global char *restrict out, "
           "global const char *restrict weights%s",
           kernel->parameters.text);
    Launch *launch = ARENA_NEW(kernel->planner->arena, Launch, 1);
    if (!launch) return OUT_OF_MEMORY(kernel->planner->error);
    *launch = (Launch){.items = {(size_t)items_x, (size_t)items_y},
                       .group = {1, 1, (size_t)team},
                       .weights = kernel->weights};
    Launch **last = &kernel->job->launches;
    while (*last) last = &(*last)->next;
    *last = launch;
    if (launch->weights) launch->weights->holders++;
    const bool created = !kernel->failed && create(kernel, source, launch);
    kernel->job->name = name_of("%s%s", kernel->family, kernel->variant.text);
    kernel->variant.text[0] = '\0';
    kernel->macros.length = kernel->parameters.length = 0;
    kernel->argument_count = 0;
    return created;
}
