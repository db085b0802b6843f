// `ablegate bench`
#include "commands.h"
#include "fail.h"
#include "inputs.h"
#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// With --seconds. The most keeps the list of times from outweighing a small model in the memory figure.
enum { FEWEST_RUNS = 5, MOST_RUNS = 50000 };

typedef struct {
    double load, first_run, min, median, p90, p99, max; // milliseconds
    int runs;
    double peak_mb;
} Figures;

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// getrusage would report the peak of the process that started us, if that was higher.
static double peak_resident_mb(void) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return NAN;
    double kilobytes = NAN;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (!strncmp(line, "VmHWM:", 6)) kilobytes = strtod(line + 6, NULL);
    fclose(status);
    return kilobytes / 1024;
}

static bool timed_run(const Loaded *loaded, double *ms) {
    const double start = now_ms();
    const bool ran = ablegate_run(loaded->session);
    *ms = now_ms() - start;
    return succeeded(loaded, ran);
}

static int compare_times(const void *a, const void *b) {
    const double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static double percentile(const double *sorted, int count, double percent) {
    return sorted[(int)ceil(count * percent / 100) - 1];
}

static bool time_runs(const Arguments *arguments, const Loaded *loaded, Figures *figures) {
    const int most = arguments->runs ? arguments->runs : MOST_RUNS;
    const int fewest = arguments->runs ? arguments->runs : FEWEST_RUNS;
    double *times = allocate((size_t)most, sizeof *times);
    const double deadline = now_ms() + 1e3 * arguments->seconds;
    int count = 0;
    bool ran = true;
    do ran = timed_run(loaded, &times[count++]);
    while (ran && count < most && (count < fewest || now_ms() < deadline));
    figures->peak_mb = peak_resident_mb();
    qsort(times, (size_t)count, sizeof *times, compare_times);
    figures->runs = count;
    figures->min = times[0];
    figures->median = percentile(times, count, 50);
    figures->p90 = percentile(times, count, 90);
    figures->p99 = percentile(times, count, 99);
    figures->max = times[count - 1];
    free(times);
    return ran;
}

// In runs of their own, as reading the clock around each step slows a small model down.
static bool time_steps(const Loaded *loaded, int runs) {
    ablegate_session_step(loaded->session, 0); // starts the timing
    for (int i = 0; i < runs; i++)
        if (!succeeded(loaded, ablegate_run(loaded->session))) return false;
    return true;
}

static double gmacs_per_second(const ablegate_step *step) {
    return step->multiply_adds > 0 && step->seconds > 0 ? step->multiply_adds / step->seconds / 1e9 : NAN;
}

static void print_profile(ablegate_session *session) {
    const ablegate_step *step;
    double total = 0;
    for (int i = 0; (step = ablegate_session_step(session, i)); i++) total += step->seconds;
    const StepWidths widths = measure_steps(session);
    printf("\n%5s %10s %6s %7s", "node", "ms", "share", "GMAC/s");
    print_step_columns(widths, &STEP_HEADINGS);
    for (int i = 0; (step = ablegate_session_step(session, i)); i++) {
        char rate[32] = "";
        if (!isnan(gmacs_per_second(step))) snprintf(rate, sizeof rate, "%.1f", gmacs_per_second(step));
        printf("%5d %10.4f %5.1f%% %7s", step->node, 1e3 * step->seconds, 100 * step->seconds / total, rate);
        print_step_columns(widths, step);
    }
}

static void print_figures(const Figures *figures) {
    printf("load         %10.3f ms\nfirst run    %10.3f ms\n", figures->load, figures->first_run);
    printf("median       %10.3f ms  (%d runs: min %.3f, p90 %.3f, p99 %.3f, max %.3f)\n", figures->median,
           figures->runs, figures->min, figures->p90, figures->p99, figures->max);
    printf("peak memory  %10.1f MB\n", figures->peak_mb);
}

static void write_profile_json(ablegate_session *session) {
    json_open("steps", '[');
    const ablegate_step *step;
    for (int i = 0; (step = ablegate_session_step(session, i)); i++) {
        json_open(NULL, '{');
        json_step_fields(step);
        json_number("ms", 1e3 * step->seconds);
        json_number("gmacs_per_second", gmacs_per_second(step));
        json_close('}');
    }
    json_close(']');
}

static void write_json(const Figures *figures, ablegate_session *profiled) {
    json_open(NULL, '{');
    json_number("load_ms", figures->load);
    json_number("first_run_ms", figures->first_run);
    json_number("runs", figures->runs);
    json_number("min_ms", figures->min);
    json_number("median_ms", figures->median);
    json_number("p90_ms", figures->p90);
    json_number("p99_ms", figures->p99);
    json_number("max_ms", figures->max);
    json_number("peak_memory_mb", figures->peak_mb);
    if (profiled) write_profile_json(profiled);
    json_close('}');
}

bool command_bench(const Arguments *arguments, Loaded *loaded) {
    const double start = now_ms();
    if (!open_model(arguments, loaded) || !open_session(arguments, loaded)) return false;
    Figures figures = {.load = now_ms() - start};
    if (!inputs_load(loaded->session, arguments) || !timed_run(loaded, &figures.first_run) ||
        !time_runs(arguments, loaded, &figures) || (arguments->profile && !time_steps(loaded, figures.runs)))
        return false;
    if (arguments->json) {
        write_json(&figures, arguments->profile ? loaded->session : NULL);
    } else {
        print_figures(&figures);
        if (arguments->profile) print_profile(loaded->session);
    }
    return true;
}
