// Planning and running a graph.
//
// An Engine is the opened backends. A Program is a graph with its folded constants and packed weights, and
// may be shared between threads. An Execution is one plan of a program with its memory, for one thread at a
// time. Each must outlive those made from it.
#pragma once

#include "base/options.h"
#include "graph/graph.h"

typedef struct Engine Engine;
typedef struct Program Program;
typedef struct Execution Execution;

Engine *engine_create(const Options *options, Error *error);
void engine_destroy(Engine *engine);
// Whether some backend takes the node. A NodeFilter, with the engine as its context.
bool engine_supports(void *engine, const Node *node, Error *reason);

// Takes the graph, even on failure.
Program *program_create(Engine *engine, Graph *graph, Error *error);
void program_destroy(Program *program);
const Graph *program_graph(const Program *program);
// Whether some shape depends on the values of this input, so that planning needs them.
bool program_needs_values(const Program *program, int input);

Execution *execution_create(Program *program, Error *error);
void execution_destroy(Execution *execution);

// Plans for these input shapes; nearly free if nothing has changed. `values[i]` is read only where
// program_needs_values says so. After a failure there is no plan.
bool execution_plan(Execution *execution, const Shape *shapes, void *const *values, int threads,
                    Error *error);
// The planned graph: its outputs have their shapes, and those known already are constants.
const Graph *execution_graph(const Execution *execution);
// Reads and writes the caller's buffers directly, nothing outside them, and allocates nothing.
bool execution_run(Execution *execution, void *const *inputs, void *const *outputs, Error *error);

typedef struct {
    int node;              // the model's index of the step's first operator
    const char *operators; // as in "CONV_2D+ADD"
    const char *backend, *kernel, *shapes;
    double multiply_adds;
    double seconds; // the mean of the timed runs, leaving out the first if there are more
} StepReport;

// The plan's steps, in order; valid and kept up to date until the next plan. The plan's runs are timed from
// the first call on. NULL without a plan, or if out of memory.
const StepReport *execution_steps(Execution *execution, int *count);
