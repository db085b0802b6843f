// faults HOST_LIBRARY MODEL...
//
// Runs each model in several ways, and those named scene-* also in TFLite's C library, while failing each
// allocation and thread creation in turn. A failure must end in "out of memory" or in the right answer, and
// leave nothing behind. Calls with the same stack count as one, which is what makes thousands of models
// affordable.
#include "base/maths.h"
#include "exercise.h"
#include "inject.h"
#include "runtime/plan.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *host;

// Every argument of these is a pointer or an int.
#define HOST(type, name) ((type(*)())dlsym(host, "TfLite" name))

static Outcome run_alone(const char *path, const char *const *options) {
    Outcome outcome = {0};
    ablegate_model *model = ablegate_model_open(path, options, outcome.error.text, sizeof outcome.error.text);
    if (model) outcome = exercise(model, NULL, 0);
    ablegate_model_close(model);
    return outcome;
}

static void keep_first_report(void *context, const char *format, va_list arguments) {
    Error *error = context;
    if (!*error->text) vsnprintf(error->text, sizeof error->text, format, arguments);
}

// Values are not compared, as a node that is declined for want of memory goes to the host's own kernels.
static bool invoke(void *interpreter) {
    if (HOST(int, "InterpreterAllocateTensors")(interpreter)) return false;
    for (int i = 0; i < HOST(int, "InterpreterGetInputTensorCount")(interpreter); i++) {
        void *input = HOST(void *, "InterpreterGetInputTensor")(interpreter, i);
        memset(HOST(void *, "TensorData")(input), 0, HOST(size_t, "TensorByteSize")(input));
    }
    return !HOST(int, "InterpreterInvoke")(interpreter);
}

static Outcome run_in_host(const char *path, const char *const *options, bool opaque) {
    Outcome outcome = {0};
    struct TfLiteDelegate *delegate = (opaque ? ablegate_opaque_delegate_create : ablegate_delegate_create)(
        options, outcome.error.text, sizeof outcome.error.text);
    if (!delegate) return outcome;
    void *model = HOST(void *, "ModelCreateFromFile")(path),
         *how = HOST(void *, "InterpreterOptionsCreate")();
    HOST(void, "InterpreterOptionsAddDelegate")(how, delegate);
    HOST(void, "InterpreterOptionsSetErrorReporter")(how, keep_first_report, &outcome.error);
    void *interpreter = HOST(void *, "InterpreterCreate")(model, how);
    outcome.ran = interpreter && invoke(interpreter);
    HOST(void, "InterpreterDelete")(interpreter);
    HOST(void, "InterpreterOptionsDelete")(how);
    HOST(void, "ModelDelete")(model);
    ablegate_delegate_destroy(delegate);
    return outcome;
}

typedef struct {
    enum { ALONE, CLASSIC, OPAQUE } front;
    const char *options[2];
} Way;

// An attempt's plans are numbered from 1. One that fails for want of memory is followed by a lean one.
static int plans, first_lean_plan, refused_plan;

Plan *__real_plan_create(const PlanRequest *request, Error *error);
Plan *__wrap_plan_create(const PlanRequest *request, Error *error) {
    plans++;
    if (request->is_lean && !first_lean_plan) first_lean_plan = plans;
    if (plans != refused_plan) return __real_plan_create(request, error);
    error_out_of_memory(error);
    return NULL;
}

static Outcome attempt(const char *path, const Way *way) {
    plans = first_lean_plan = 0;
    return way->front == ALONE ? run_alone(path, way->options)
                               : run_in_host(path, way->options, way->front == OPAQUE);
}

static bool is_clean(const Outcome *outcome, const Outcome *expected) {
    if (outcome->ran) return expected->ran && outcome->digest == expected->digest;
    return strstr(outcome->error.text, "memory") || !strcmp(outcome->error.text, expected->error.text);
}

// A lean plan may round differently. Its right answer is that of an attempt which gets there with nothing
// half done.
static bool is_clean_and_lean(const Outcome *outcome, const char *path, const Way *way) {
    if (!first_lean_plan) return false;
    refused_plan = first_lean_plan - 1;
    const Outcome expected = attempt(path, way);
    refused_plan = 0;
    return is_clean(outcome, &expected);
}

// Returns whether the model runs when nothing fails.
static bool fail_in_turn(const char *path, const Way *way) {
    const Outcome expected = attempt(path, way);
    REQUIRE(expected.allocations == 0);
    for (bool failed = true; failed;) {
        inject_arm();
        const Outcome outcome = attempt(path, way);
        failed = inject_disarm();
        const bool leaked = has_leaked();
        if (!leaked && (is_clean(&outcome, &expected) || is_clean_and_lean(&outcome, path, way))) continue;
        fprintf(stderr, "%s, front %d, %s: %s: %s\n", path, way->front, way->options[0],
                leaked ? "a leak" : "a wrong outcome", outcome.ran ? "it ran" : outcome.error.text);
        if (failed) inject_print_stack();
        exit(1);
    }
    return expected.ran;
}

int main(int count, char **arguments) {
    static const Way WAYS[] = {{ALONE, {"number-of-threads=3"}},
                               {ALONE, {"isa=portable"}},
                               {ALONE, {"backends=CpuRef"}},
                               {CLASSIC, {"number-of-threads=2"}},
                               {OPAQUE, {"optimise=false"}}};
    REQUIRE(count > 2);
    host = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    REQUIRE(host);
    int ran = 0;
    for (int i = 2; i < count; i++)
        for (const Way *way = WAYS; way < WAYS + COUNT_OF(WAYS); way++)
            if (way->front == ALONE || strstr(arguments[i], "/scene-"))
                ran += fail_in_turn(arguments[i], way);
    printf("%d runs of %d models, and %d failures\n", ran, count - 2, inject_count());
    REQUIRE(ran > count - 2 && inject_count() > 0);
    return 0;
}
