// The trace, in Chrome's JSON format, and the drawing, in Graphviz's DOT.
//
// A process may end without releasing its delegate. So every write ends with the file's closing bracket, and
// then steps back over it for the next.
#include "runtime/observe.h"

#include "base/quote.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char TRACE_START[] =
    "{\"traceEvents\":[\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":1,\"args\":{\"name\":\"ablegate\"}}";
static const char TRACE_END[] = "\n]}\n";
static const char DOT_START[] = "digraph ablegate {\nnode [shape=box];\n";
static const char DOT_END[] = "}\n";

static bool end_file(FILE *file, const char *ending) {
    return fputs(ending, file) >= 0 && !fflush(file) && !fseek(file, -(long)strlen(ending), SEEK_CUR);
}

static bool start_file(FILE **file, const char *path, const char *start, const char *ending, Error *error) {
    if (!*path) return true;
    *file = fopen(path, "we");
    if (*file && fputs(start, *file) >= 0 && end_file(*file, ending)) return true;
    return FAIL(error, "cannot write '%s': %s", path, strerror(errno));
}

// A report that cannot be written is no reason to fail a run. Says so once, then leaves the file alone.
static void finish_write(const Observer *observer, FILE *file, const char *ending, const char *path) {
    if (!end_file(file, ending) || ferror(file))
        log_message(observer->options->log_level, LOG_ERROR, "cannot write '%s': %s", path, strerror(errno));
    funlockfile(file);
}

static bool begin_write(FILE *file) {
    if (!file || ferror(file)) return false;
    flockfile(file);
    return true;
}

ReportFiles *report_files_open(const Options *options, Error *error) {
    ReportFiles *files = calloc(1, sizeof *files);
    if (!files)
        error_out_of_memory(error);
    else if (start_file(&files->trace, options->profile_file, TRACE_START, TRACE_END, error) &&
             start_file(&files->dot, options->dot_file, DOT_START, DOT_END, error))
        return files;
    report_files_close(files);
    return NULL;
}

void report_files_close(ReportFiles *files) {
    if (files && files->trace) fclose(files->trace);
    if (files && files->dot) fclose(files->dot);
    free(files);
}

static void write_member(FILE *file, const char *key, const char *value) {
    fprintf(file, "\"%s\":\"", key);
    write_escaped(file, QUOTE_JSON, value);
    fputs("\",", file);
}

// In microseconds, without %f, whose decimal point follows the host's locale.
static void write_time(FILE *file, const char *key, int64_t nanoseconds) {
    fprintf(file, "\"%s\":%" PRId64 ".%03d,", key, nanoseconds / 1000, (int)(nanoseconds % 1000));
}

void write_trace(const Observer *observer) {
    FILE *file = observer->files->trace;
    if (!begin_write(file)) return;
    for (int i = 0; i < observer->plan->step_count; i++) {
        const StepReport *step = &observer->steps[i];
        fprintf(file, ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,", observer->number + 1);
        write_member(file, "name", step->operators);
        write_member(file, "cat", step->backend);
        write_time(file, "ts", observer->times[i].start);
        write_time(file, "dur", observer->times[i].end - observer->times[i].start);
        fputs("\"args\":{", file);
        write_member(file, "kernel", step->kernel);
        write_member(file, "shapes", step->shapes);
        write_member(file, "output", step_output(&observer->plan->steps[i].step)->name);
        fprintf(file, "\"node\":%d}}", step->node);
    }
    finish_write(observer, file, TRACE_END, observer->options->profile_file);
}

// Each box is named after the first tensor that it writes, so an edge needs only its tensor to find its
// start.
static void write_box(FILE *file, int plan, const Tensor *tensor, const char *style,
                      const char *const *lines) {
    fprintf(file, "t%d_%d [%slabel=\"", plan, tensor->id, style);
    for (; *lines; lines++) {
        write_escaped(file, QUOTE_DOT, *lines);
        fputs("\\n", file);
    }
    fputs("\"];\n", file);
}

static void write_edge(FILE *file, int plan, const Tensor *from, const char *end_kind, const Tensor *end) {
    const Tensor *start = from->writer ? from->writer->outputs[0] : from;
    if (from->constant && !from->is_input) return;
    fprintf(file, "t%d_%d -> %s%d_%d [label=\"%s%s\"];\n", plan, start->id, end_kind, plan, end->id,
            type_name(from->type), shape_text(&from->shape).text);
}

static bool is_in_a_step(const Plan *plan, const Node *node) {
    for (const PlannedStep *planned = plan->steps; planned < plan->steps + plan->step_count; planned++)
        for (int n = 0; n < planned->step.node_count; n++)
            if (planned->step.nodes[n] == node) return true;
    return false;
}

static void write_steps(FILE *file, const Observer *observer) {
    for (int s = 0; s < observer->plan->step_count; s++) {
        const PlannedStep *planned = &observer->plan->steps[s];
        const StepReport *step = &observer->steps[s];
        const Tensor *output = step_output(&planned->step);
        write_box(file, observer->number, output, "",
                  (const char *[]){step->operators, step->backend, step->kernel, output->name, NULL});
        for (int i = 0; i < planned->input_count; i++)
            write_edge(file, observer->number, planned->tensors[i], "t", output);
    }
}

// The nodes that the plan has made free, such as reshapes and most concatenations.
static void write_views(FILE *file, const Observer *observer) {
    FOR_EACH_NODE (node, observer->plan->graph) {
        if (is_in_a_step(observer->plan, node)) continue;
        const Tensor *output = node->outputs[0];
        write_box(file, observer->number, output, "style=dashed ",
                  (const char *[]){node->name, output->name, NULL});
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) write_edge(file, observer->number, node->inputs[i], "t", output);
    }
}

void write_dot(const Observer *observer) {
    FILE *file = observer->files->dot;
    if (!begin_write(file)) return;
    const Graph *graph = observer->plan->graph;
    const int plan = observer->number;
    fprintf(file, "subgraph cluster_%d {\nlabel=\"plan %d\";\n", plan, plan);
    for (int i = 0; i < graph->input_count; i++)
        write_box(file, plan, graph->inputs[i], "shape=ellipse ",
                  (const char *[]){graph->inputs[i]->name, NULL});
    write_steps(file, observer);
    write_views(file, observer);
    for (int i = 0; i < graph->output_count; i++) {
        fprintf(file, "output%d_%d [shape=point];\n", plan, graph->outputs[i]->id);
        write_edge(file, plan, graph->outputs[i], "output", graph->outputs[i]);
    }
    fputs("}\n", file);
    finish_write(observer, file, DOT_END, observer->options->dot_file);
}
