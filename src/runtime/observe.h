// Watching plans run: the profile, the trace, output statistics and the drawing of the graph.
//
// A plan has an Observer only if an option or execution_step asks for one; other runs pay nothing.
#pragma once

#include "runtime/plan.h"

#include <stdio.h>

// The files that the options name. All plans of an engine share them, and each is complete between writes.
typedef struct ReportFiles {
    FILE *trace, *dot;
    _Atomic int plans; // to tell them apart
} ReportFiles;

ReportFiles *report_files_open(const Options *options, Error *error);
void report_files_close(ReportFiles *files);

typedef struct Observer {
    const Plan *plan;
    const Options *options;
    ReportFiles *files;
    int number; // of the plan
    int64_t runs;
    StepReport *steps;
    struct Interval {
        int64_t start, end; // nanoseconds, in the latest run
    } * times;
} Observer;

static inline bool options_need_observer(const Options *options) {
    return options->profile || options->debug_data || *options->profile_file || *options->dot_file;
}

// It lives in the plan's arena. NULL if out of memory.
Observer *observer_create(Plan *plan, const Engine *engine);
// Runs the step, and watches it.
bool observe_step(Observer *observer, int index, const Run *run);
void observe_end_of_run(Observer *observer);
// Prints the profile, if that is asked for, and starts it anew. Accepts NULL.
void observe_end_of_plan(Observer *observer);

// These add the plan, or its latest run, to the file if there is one.
void write_dot(const Observer *observer);
void write_trace(const Observer *observer);
