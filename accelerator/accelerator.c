// Offers the delegate to LiteRT's CompiledModel, which applies one delegate for each accelerator of its
// environment. Of the accelerators that an environment loads from a folder, only the GPU's comes before
// XNNPACK. So this library bears that one's name, and reports the CPU as its hardware.
//
// It is apart from libablegate because the symbol that it must export is that of every such accelerator.
#include "litert.h"

#include <ablegate.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME "ablegate"

// Python cannot give a model a payload. The package puts the options, after this line, where an environment
// keeps the folder of its NPU compilers, and counts the delegates made from those to see that they arrive.
#define ENVIRONMENT_PREFIX NAME "\n"
ABLEGATE_API atomic_int ablegate_accelerator_uses;

// A model's payload of text, or an empty one.
static const char *payload(const LiteRtRuntime *runtime, void *model_options, const char *identifier) {
    void *payloads, *text;
    const bool found = runtime->get_payloads(model_options, &payloads) == LITERT_OK && payloads &&
                       runtime->find_payload(payloads, identifier, &text) == LITERT_OK && text;
    return found ? text : "";
}

// NULL if the package did not make the environment.
static const char *environment_options(const LiteRtRuntime *runtime, void *environment) {
    void *options;
    LiteRtValue value;
    const bool found =
        runtime->get_environment_options(environment, &options) == LITERT_OK &&
        runtime->get_environment_option(options, LITERT_COMPILER_PLUGINS, &value) == LITERT_OK &&
        value.type == LITERT_VALUE_STRING && value.string &&
        !strncmp(value.string, ENVIRONMENT_PREFIX, strlen(ENVIRONMENT_PREFIX));
    return found ? value.string + strlen(ENVIRONMENT_PREFIX) : NULL;
}

// What follows `start` on the line of LiteRT's CPU options that has it; empty if none does.
static const char *cpu_option(const LiteRtRuntime *runtime, void *model_options, const char *start) {
    const char *line = strstr(payload(runtime, model_options, "cpu_options"), start);
    if (!line) line = strstr(payload(runtime, model_options, "xnnpack"), start); // its name until 2.4
    return line ? line + strlen(start) : "";
}

// Cuts `lines` up into options, of which a later one overrides an earlier.
static struct TfLiteDelegate *create_from_lines(char *lines, char *error, size_t error_size) {
    const char **options = calloc(strlen(lines) / 2 + 2, sizeof *options);
    if (!options) return NULL;
    char *rest;
    int count = 0;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        options[count++] = line;
    struct TfLiteDelegate *delegate = ablegate_delegate_create(options, error, error_size);
    free(options);
    return delegate;
}

// LiteRT passes on only a number, so the reason is logged.
static int refuse(const char *reason) {
    fprintf(stderr, NAME " error: %s\n", reason);
    return LITERT_RUNTIME_FAILURE;
}

static int create_delegate(const LiteRtRuntime *runtime, void *environment, const void *self,
                           void *model_options, void **wrapper) {
    (void)self;
    *wrapper = NULL;
    if (runtime->header.major != LITERT_ABI_MAJOR || runtime->header.size < sizeof *runtime)
        return refuse(
            "this LiteRT has an accelerator interface that ablegate does not know; use its Interpreter");
    const char *kernels = cpu_option(runtime, model_options, "kernel_mode = \"");
    if (!strncmp(kernels, "reference", 9) || !strncmp(kernels, "builtin", 7)) return LITERT_OK;

    // Until 2.4 the interpreter reports one thread, whatever the model was given.
    const long threads = strtol(cpu_option(runtime, model_options, "num_threads = "), NULL, 10);
    const char *shared = environment_options(runtime, environment);
    char *lines, error[1024] = "out of memory";
    if (asprintf(&lines, "number-of-threads=%ld\n%s\n%s",
                 threads < 0     ? 0
                 : threads > 256 ? 256
                                 : threads,
                 shared ? shared : "", payload(runtime, model_options, NAME)) < 0)
        return refuse(error);
    struct TfLiteDelegate *delegate = create_from_lines(lines, error, sizeof error);
    free(lines);
    if (!delegate) return refuse(error);

    const int status = runtime->wrap_delegate(delegate, ablegate_delegate_destroy, wrapper);
    if (status != LITERT_OK)
        ablegate_delegate_destroy(delegate);
    else if (shared)
        atomic_fetch_add(&ablegate_accelerator_uses, 1);
    return status;
}

static int get_name(const void *self, const char **name) {
    (void)self;
    *name = NAME;
    return LITERT_OK;
}

static int get_version(const void *self, int version[3]) {
    (void)self;
    memcpy(version, (int[3]){VERSION_NUMBERS}, sizeof(int[3]));
    return LITERT_OK;
}

static int get_hardware(const void *self, int *hardware) {
    (void)self;
    *hardware = LITERT_HARDWARE_CPU;
    return LITERT_OK;
}

static int is_only_on_request(const void *self, bool *answer) {
    (void)self;
    *answer = true;
    return LITERT_OK;
}

ABLEGATE_API const LiteRtAccelerator LiteRtAcceleratorImpl = {
    .header = {.size = sizeof(LiteRtAccelerator), .major = LITERT_ABI_MAJOR},
    .get_name = get_name,
    .get_version = get_version,
    .get_hardware = get_hardware,
    .is_only_on_request = is_only_on_request,
    .create_delegate = create_delegate,
};
