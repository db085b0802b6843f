#include "runtime/observe.h"

#include "base/maths.h"
#include "runtime/work.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

// Descriptions are for reading, so one that is too long is cut short.
typedef struct {
    char text[512];
} Text;

__attribute__((format(printf, 2, 3))) static void append(Text *text, const char *format, ...) {
    const size_t used = strlen(text->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->text + used, sizeof text->text - used, format, arguments);
    va_end(arguments);
}

// Constants of one dimension, mostly biases, would only add noise.
static Text describe_shapes(const PlannedStep *planned) {
    Text text = {""};
    for (int i = 0; i < planned->tensor_count; i++) {
        const Tensor *tensor = planned->tensors[i];
        if (i == planned->input_count)
            append(&text, "%s-> %s", *text.text ? " " : "", type_name(tensor->type));
        if (!tensor->constant || tensor->shape.rank > 1)
            append(&text, "%s%s", *text.text && i != planned->input_count ? " " : "",
                   shape_text(&tensor->shape).text);
    }
    return text;
}

static bool describe_step(Arena *arena, const PlannedStep *planned, StepReport *report) {
    const Step *step = &planned->step;
    *report = (StepReport){.node = step->nodes[0]->source,
                           .backend = step->backend->name,
                           .kernel = step->kernel ? step->kernel : ""};
    Text operators = {""};
    for (int n = 0; n < step->node_count; n++) {
        append(&operators, "%s%s", n ? "+" : "", step->nodes[n]->name);
        report->multiply_adds += multiply_adds(step->nodes[n]);
    }
    const Text shapes = describe_shapes(planned);
    report->operators = arena_copy(arena, operators.text, strlen(operators.text) + 1);
    report->shapes = arena_copy(arena, shapes.text, strlen(shapes.text) + 1);
    return report->operators && report->shapes;
}

Observer *observer_create(Plan *plan, const Engine *engine) {
    Observer *observer = ARENA_NEW(&plan->arena, Observer, 1);
    if (!observer) return NULL;
    *observer = (Observer){.plan = plan,
                           .options = &engine->options,
                           .files = engine->files,
                           .number = engine->files->plans++,
                           .steps = ARENA_NEW(&plan->arena, StepReport, (size_t)plan->step_count),
                           .times = ARENA_NEW(&plan->arena, struct Interval, (size_t)plan->step_count)};
    if (!observer->steps || !observer->times) return NULL;
    for (int i = 0; i < plan->step_count; i++)
        if (!describe_step(&plan->arena, &plan->steps[i], &observer->steps[i])) return NULL;
    return observer;
}

// Of a complex number, its magnitude.
static double stored_value(const Tensor *tensor, int64_t index) {
    switch (tensor->type) {
    case TYPE_F32: return ((const float *)tensor->data)[index];
    case TYPE_F16: return half_to_float(((const uint16_t *)tensor->data)[index]);
    case TYPE_I8: return ((const int8_t *)tensor->data)[index];
    case TYPE_I16: return ((const int16_t *)tensor->data)[index];
    case TYPE_U16: return ((const uint16_t *)tensor->data)[index];
    case TYPE_U32: return ((const uint32_t *)tensor->data)[index];
    case TYPE_U64: return (double)((const uint64_t *)tensor->data)[index];
    case TYPE_C64:
        return hypotf(((const float *)tensor->data)[2 * index], ((const float *)tensor->data)[2 * index + 1]);
    case TYPE_I32: return ((const int32_t *)tensor->data)[index];
    case TYPE_I64: return (double)((const int64_t *)tensor->data)[index];
    default: return ((const uint8_t *)tensor->data)[index];
    }
}

static void print_statistics(const StepReport *step, const Tensor *tensor) {
    const double scale = tensor_is_quantised(tensor) ? tensor->quant.scale : 1;
    const int64_t rows = tensor_rows(tensor);
    double low = NAN, high = NAN, sum = 0;
    int64_t nans = 0;
    for (int64_t row = 0; row < rows; row++)
        for (int32_t column = 0; column < tensor_columns(tensor); column++) {
            const double value =
                scale * (stored_value(tensor, row * tensor->pitch + column) - tensor->quant.zero_point);
            low = fmin(low, value);
            high = fmax(high, value);
            sum += isnan(value) ? 0 : value;
            nans += isnan(value) != 0;
        }
    fprintf(stderr, "ablegate data: node %d %s '%s' %s%s min %g max %g mean %g nan %" PRId64 "\n", step->node,
            step->operators, tensor->name, type_name(tensor->type), shape_text(&tensor->shape).text, low,
            high, sum / (double)(tensor_count(tensor) - nans), nans);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

bool observe_step(Observer *observer, int index, const Run *run) {
    const PlannedStep *planned = &observer->plan->steps[index];
    observer->times[index].start = now();
    if (!planned->step.run(&planned->step, run)) return false;
    const Offload *offload = planned->step.backend->offload;
    int64_t device_time = 0;
    if (offload && !offload->wait(observer->plan->loaded, &device_time, run->error)) return false;
    observer->times[index].end = device_time ? observer->times[index].start + device_time : now();
    if (!observer->options->debug_data) return true;
    if (planned->step.is_free && !hand_to_host(observer->plan, planned, run->error)) return false;
    for (int i = planned->input_count; i < planned->tensor_count; i++)
        if (!planned->tensors[i]->on_device) print_statistics(&observer->steps[index], planned->tensors[i]);
    return true;
}

// The first run meets cold caches and fresh pages, so the second replaces it in the mean.
void observe_end_of_run(Observer *observer) {
    const double counted = (double)MAX(observer->runs, 1);
    for (int i = 0; i < observer->plan->step_count; i++) {
        const double seconds = 1e-9 * (double)(observer->times[i].end - observer->times[i].start);
        observer->steps[i].seconds += (seconds - observer->steps[i].seconds) / counted;
    }
    observer->runs++;
    write_trace(observer);
}

typedef struct {
    bool times, details;
    int operators_width, kernel_width;
    double seconds, multiply_adds;
} Table;

static Table measure_table(const Observer *observer) {
    Table table = {.times = observer->options->profile_detail != PROFILE_DETAILS,
                   .details = observer->options->profile_detail != PROFILE_TIMES,
                   .operators_width = (int)strlen("operators"),
                   .kernel_width = (int)strlen("kernel")};
    for (const StepReport *step = observer->steps; step < observer->steps + observer->plan->step_count;
         step++) {
        table.operators_width = MAX(table.operators_width, (int)strlen(step->operators));
        table.kernel_width = MAX(table.kernel_width, (int)strlen(step->kernel));
        table.seconds += step->seconds;
        table.multiply_adds += step->multiply_adds;
    }
    return table;
}

static void print_times(const Table *table, double seconds, double multiply_adds) {
    if (!table->times) return;
    fprintf(stderr, " %10.1f %5.1f", 1e6 * seconds, table->seconds > 0 ? 100 * seconds / table->seconds : 0);
    if (multiply_adds > 0 && seconds > 0)
        fprintf(stderr, " %7.1f", 1e-9 * multiply_adds / seconds);
    else
        fprintf(stderr, " %7s", "-");
}

static void print_names(const Table *table, const StepReport *step) {
    if (table->details)
        fprintf(stderr, "  %-*s  %-7s  %-*s  %s\n", table->operators_width, step->operators, step->backend,
                table->kernel_width, step->kernel, step->shapes);
    else
        fprintf(stderr, "  %s\n", step->operators);
}

void observe_end_of_plan(Observer *observer) {
    if (!observer || !observer->options->profile || !observer->runs || !observer->plan->step_count) return;
    const Table table = measure_table(observer);
    flockfile(stderr);
    fprintf(stderr, "ablegate profile: plan %d, threads %d, runs %" PRId64 "\n%5s", observer->number,
            observer->plan->threads, observer->runs, "node");
    if (table.times) fprintf(stderr, " %10s %5s %7s", "mean us", "%", "GMAC/s");
    print_names(&table,
                &(StepReport){
                    .operators = "operators", .backend = "backend", .kernel = "kernel", .shapes = "shapes"});
    for (const StepReport *step = observer->steps; step < observer->steps + observer->plan->step_count;
         step++) {
        fprintf(stderr, "%5d", step->node);
        print_times(&table, step->seconds, step->multiply_adds);
        print_names(&table, step);
    }
    if (table.times) {
        fputs("total", stderr);
        print_times(&table, table.seconds, table.multiply_adds);
        fputc('\n', stderr);
    }
    funlockfile(stderr);
    observer->runs = 0;
}
