#include "base/options.h"

#include "base/maths.h"

#include <ctype.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct Option Option;
struct Option {
    OptionText text; // for a choice, `values` is also the list itself
    int field;
    bool (*parse)(const Option *option, const char *text, void *field);
    int low, high; // of a number, or of the length of a text
};

static bool parse_boolean(const Option *option, const char *text, void *field) {
    (void)option;
    const bool yes = !strcasecmp(text, "true") || !strcmp(text, "1");
    if (!yes && strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0) return false;
    *(bool *)field = yes;
    return true;
}

// Arm NN's own examples write "100u".
static bool parse_number(const Option *option, const char *text, void *field) {
    char *end;
    const long long number = strtoll(text, &end, 10);
    if (end == text || end[*end == 'u'] || number < option->low || number > option->high) return false;
    *(int *)field = (int)number;
    return true;
}

static bool parse_choice(const Option *option, const char *text, void *field) {
    const char *choice = option->text.values;
    for (int index = 0; *choice; index++) {
        const size_t length = strcspn(choice, ",");
        if (strlen(text) == length && !strncasecmp(text, choice, length)) {
            *(int *)field = index;
            return true;
        }
        choice += length + strspn(choice + length, ", ");
    }
    return false;
}

static bool parse_text(const Option *option, const char *text, void *field) {
    const size_t size = strlen(text) + 1;
    if (size > (size_t)option->high) return false;
    memcpy(field, text, size);
    return true;
}

// The engine judges the names: one that it lacks is skipped, as in Arm NN.
static bool parse_backends(const Option *option, const char *text, void *field) {
    (void)option;
    char names[MAX_BACKENDS][OPTION_NAME_SIZE] = {{0}};
    int count = 0;
    for (text += strspn(text, ", "); *text; text += strspn(text, ", ")) {
        const size_t length = strcspn(text, ", ");
        if (count == MAX_BACKENDS || length >= OPTION_NAME_SIZE) return false;
        memcpy(names[count++], text, length);
        text += length;
    }
    if (count) memcpy(field, names, sizeof names);
    return count > 0;
}

// Each kind of value is its description, its parser and its limits.
#define BOOLEAN "true, false, 1, 0", parse_boolean, 0, 0
#define BACKENDS "a list of CpuAcc, CpuRef, GpuAcc", parse_backends, 0, 0
#define SEVERITY "trace, debug, info, warning, error, fatal", parse_choice, 0, 0
#define RANGE(low, high) #low " to " #high, parse_number, low, high
#define AT_LEAST(low) #low " or more", parse_number, low, INT_MAX
#define NAME "a name", parse_text, 0, OPTION_NAME_SIZE
#define TEXT(values) values, parse_text, 0, OPTION_VALUE_SIZE
#define PATH TEXT("a path")

// The second step sees a kind as its four parts.
#define OPTION(key, kind, field, fallback, help) ROW(key, kind, field, fallback, help)
#define ROW(key, values, parse, low, high, field, fallback, help)                                            \
    { .text = {key, values, fallback, help}, field, parse, low, high }

// Options that are checked and then dropped have these in place of a field.
enum { ALWAYS_DONE = -1, NEVER_DONE = -2 };
#define FIELD(name) ((int)offsetof(Options, name))

#define NO_TIMELINE "There is no Streamline connection; use `profile-file`."

static const Option OPTIONS[] = {
    OPTION("backends", BACKENDS, FIELD(backends), "CpuAcc,CpuRef",
           "Each node goes to the first backend that supports it. One that this machine lacks is skipped."),
    OPTION("number-of-threads", RANGE(0, 256), FIELD(threads), "0", "0 follows the interpreter."),
    OPTION("logging-severity", SEVERITY, FIELD(log_level), "warning",
           "The least level written to standard error. `info` gives each declined operator and the reason."),
    OPTION("disable-tflite-runtime-fallback", BOOLEAN, FIELD(strict), "false",
           "Fails, listing every declined operator, instead of leaving them to the interpreter."),
    OPTION("enable-fast-math", BOOLEAN, FIELD(fast_math), "true",
           "Allows Winograd convolution on floats, and products of 16 bits on AMX, where no reader magnifies "
           "their rounding. That is within 1e-5, or on AMX 3.1e-5, of the largest input times the sum of a "
           "filter's magnitudes. Winograd spreads an infinite input over its tile. It also trusts a mask of "
           "-10000 to hide padding."),
    OPTION("reduce-fp32-to-bf16", BOOLEAN, FIELD(bf16), "false",
           "CpuAcc multiplies weights and activations as bf16, with 8 significant bits, where the processor "
           "gains by it. Sums, norms and softmax stay in float32."),
    OPTION(
        "isa", NAME, FIELD(isa), "",
        "Caps CpuAcc's instruction set: `portable`, then `avx2`, `avxvnni`, `avx512`, `avx512vnni`, `amx` on "
        "x86-64, or `neon`, `dotprod`, `i8mm` on AArch64."),
    OPTION("optimise", BOOLEAN, FIELD(optimise), "true", "Rewrites the graph and fuses operators."),
    OPTION("max-delegated-nodes", AT_LEAST(-1), FIELD(max_nodes), "-1",
           "Takes only the first so many supported nodes of each subgraph, to bisect a fault. -1 takes all."),
    OPTION("max-delegated-partitions", AT_LEAST(0), FIELD(max_partitions), "0",
           "Keeps only the largest so many partitions of each subgraph. 0 keeps all."),
    OPTION("max-memory-mb", AT_LEAST(1), FIELD(max_memory_mb), "8192",
           "Refuses a model, or a partition of one, whose tensors, weights and scratch would take more."),
    OPTION("enable-internal-profiling", BOOLEAN, FIELD(profile), "false",
           "Writes a table of steps to standard error when the model is resized or released."),
    OPTION("internal-profiling-detail", RANGE(0, 2), FIELD(profile_detail), "1",
           "The table's columns: 0 times, 1 times, kernels and shapes, 2 kernels and shapes."),
    OPTION("profile-file", PATH, FIELD(profile_file), "",
           "Writes every step of every run as a Perfetto trace."),
    OPTION("debug-data", BOOLEAN, FIELD(debug_data), "false",
           "Writes statistics of each step's outputs to standard error."),
    OPTION("serialize-to-dot", PATH, FIELD(dot_file), "",
           "Writes the optimised graph, with backends and kernels, for Graphviz."),

    OPTION("gpu-device", TEXT("an index or a name"), FIELD(gpu.device), "",
           "GpuAcc's OpenCL device, by its index or a part of its name. Otherwise the first GPU."),
    OPTION("reduce-fp32-to-fp16", BOOLEAN, FIELD(fp16), "false",
           "GpuAcc stores floats in 16 bits, and convolves in them if the device can. On ARMv8.2 CpuAcc "
           "multiplies in them."),
    OPTION("gpu-tuning-level", RANGE(0, 3), FIELD(gpu.tuning_level), "0",
           "How widely GpuAcc searches for the fastest work-groups. 0 does not search."),
    OPTION("gpu-tuning-file", PATH, FIELD(gpu.tuning_file), "",
           "Keeps the work-groups that GpuAcc has tuned."),
    OPTION("cached-network-filepath", PATH, FIELD(cache_file), "",
           "Holds CpuAcc's packed weights and GpuAcc's compiled kernels."),
    OPTION("save-cached-network", BOOLEAN, FIELD(saves_cache), "false",
           "Writes `cached-network-filepath` if it lacks what was packed or compiled."),
    OPTION("gpu-kernel-profiling-enabled", BOOLEAN, FIELD(gpu.times_kernels), "false",
           "Profiles and traces take the times of GpuAcc's kernels from the device."),

    OPTION("infer-output-shape", BOOLEAN, ALWAYS_DONE, "", "Shapes are always inferred."),
    OPTION("allow-expanded-dims", BOOLEAN, ALWAYS_DONE, "", "Dimensions of size 1 never cause a mismatch."),
    OPTION("memory-import", BOOLEAN, ALWAYS_DONE, "", "The interpreter's buffers are always used directly."),
    OPTION("dynamic-backends-path", PATH, NEVER_DONE, "", "Only the built-in backends are used."),
    OPTION("gpu-mlgo-tuning-file", PATH, NEVER_DONE, "",
           "Only work-groups are tuned; use `gpu-tuning-file`."),
    OPTION("gpu-enable-profiling", BOOLEAN, NEVER_DONE, "", "Use `gpu-kernel-profiling-enabled`."),
    OPTION("enable-external-profiling", BOOLEAN, NEVER_DONE, "", NO_TIMELINE),
    OPTION("timeline-profiling", BOOLEAN, NEVER_DONE, "", NO_TIMELINE),
    OPTION("outgoing-capture-file", PATH, NEVER_DONE, "", NO_TIMELINE),
    OPTION("incoming-capture-file", PATH, NEVER_DONE, "", NO_TIMELINE),
    OPTION("file-only-external-profiling", BOOLEAN, NEVER_DONE, "", NO_TIMELINE),
    OPTION("counter-capture-period", AT_LEAST(0), NEVER_DONE, "", NO_TIMELINE),
    OPTION("profiling-file-format", NAME, NEVER_DONE, "", NO_TIMELINE),
};
_Static_assert(COUNT_OF(OPTIONS) <= 64, "Options.asked has a bit for each");

static bool set_option(Options *options, int index, const char *value, Error *error) {
    const Option *option = &OPTIONS[index];
    const int field = option->field;
    union {
        char text[OPTION_VALUE_SIZE];
        int number; // nonzero for true and for any text, too
    } parsed = {{0}};
    if (!option->parse(option, value, parsed.text))
        return FAIL(error, "option %s cannot be '%.100s'; it takes %s", option->text.key, value,
                    option->text.values);
    if (field >= 0) option->parse(option, value, (char *)options + field);
    options->asked &= ~(UINT64_C(1) << index);
    if (parsed.number) options->asked |= UINT64_C(1) << index;
    return true;
}

void options_init(Options *options) {
    *options = (Options){0};
    for (int i = 0; i < COUNT_OF(OPTIONS); i++)
        if (*OPTIONS[i].text.default_value) set_option(options, i, OPTIONS[i].text.default_value, NULL);
}

typedef struct {
    const char *begin, *end;
} Substring;

static Substring trim(Substring span) {
    while (span.begin < span.end && isspace((unsigned char)*span.begin)) span.begin++;
    while (span.begin < span.end && isspace((unsigned char)span.end[-1])) span.end--;
    return span;
}

static Substring whole(const char *text) {
    return (Substring){text, text + strlen(text)};
}

static bool refuse_key(Substring key, Error *error) {
    Error keys = {0};
    for (int i = 0; i < COUNT_OF(OPTIONS); i++) {
        const size_t used = strlen(keys.text);
        snprintf(keys.text + used, sizeof keys.text - used, "%s%s", i ? ", " : "", OPTIONS[i].text.key);
    }
    return FAIL(error, "unknown option '%.*s'; the options are %s", (int)MIN(key.end - key.begin, 100),
                key.begin, keys.text);
}

static bool set_substrings(Options *options, Substring key, Substring value, Error *error) {
    key = trim(key);
    value = trim(value);
    // One character too many for any kind, so that what is cut short is refused.
    char text[OPTION_VALUE_SIZE + 1] = {0};
    memcpy(text, value.begin, (size_t)MIN(value.end - value.begin, OPTION_VALUE_SIZE));
    const size_t length = (size_t)(key.end - key.begin);
    for (int i = 0; i < COUNT_OF(OPTIONS); i++)
        if (strlen(OPTIONS[i].text.key) == length && !memcmp(OPTIONS[i].text.key, key.begin, length))
            return set_option(options, i, text, error);
    return refuse_key(key, error);
}

static bool assign(Options *options, Substring pair, Error *error) {
    const char *equals = memchr(pair.begin, '=', (size_t)(pair.end - pair.begin));
    if (!equals)
        return FAIL(error, "option '%.*s' is not of the form key=value", (int)MIN(pair.end - pair.begin, 100),
                    pair.begin);
    return set_substrings(options, (Substring){pair.begin, equals}, (Substring){equals + 1, pair.end}, error);
}

bool options_set(Options *options, const char *key, const char *value, Error *error) {
    if (!key || !value) return FAIL(error, "an option's key or value is NULL");
    return set_substrings(options, whole(key), whole(value), error);
}

bool options_set_list(Options *options, const char *const *list, Error *error) {
    for (; list && *list; list++)
        if (!assign(options, whole(*list), error)) return false;
    return true;
}

bool options_set_text(Options *options, const char *text, Error *error) {
    for (text += strspn(text, ", \t\n"); *text; text += strspn(text, ", \t\n")) {
        Substring pair = {text, text + strcspn(text, ",")};
        for (text = pair.end; *text && text[1 + strcspn(text + 1, ",=")] != '=';) {
            const Substring more = trim((Substring){text + 1, text + 1 + strcspn(text + 1, ",")});
            text += 1 + strcspn(text + 1, ",");
            if (more.begin < more.end) pair.end = more.end;
        }
        if (!assign(options, pair, error)) return false;
    }
    return true;
}

bool options_list_gpu(const Options *options) {
    for (int i = 0; i < MAX_BACKENDS; i++)
        if (!strcmp(options->backends[i], "GpuAcc")) return true;
    return false;
}

void options_warn(const Options *options) {
    for (int i = 0; i < COUNT_OF(OPTIONS); i++) {
        const bool lacks_gpu = !options_list_gpu(options) && OPTIONS[i].field >= FIELD(gpu);
        if (options->asked >> i & 1 && (lacks_gpu || OPTIONS[i].field == NEVER_DONE))
            log_message(options->log_level, LOG_WARNING, "option %s has no effect. %s", OPTIONS[i].text.key,
                        lacks_gpu ? "It is for GpuAcc, which is not among the backends."
                                  : OPTIONS[i].text.help);
    }
}

const OptionText *option_text(int index) {
    return index >= 0 && index < COUNT_OF(OPTIONS) ? &OPTIONS[index].text : NULL;
}
