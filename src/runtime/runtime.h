// Planning and running a graph.
//
//     Engine     the opened backends, the threads and the weight store
//     Program    a graph, with what needs no shapes done to it; threads may share one
//     Variables  the values of a model's variables
//     Execution  a program's plans and working memory, for one thread at a time
//
// Each must outlive those made from it.
#pragma once

#include "base/options.h"
#include "graph/graph.h"

typedef struct Engine Engine;
typedef struct Program Program;
typedef struct Variables Variables;
typedef struct Execution Execution;

Engine *engine_create(const Options *options, Error *error);
void engine_destroy(Engine *engine);
const Options *engine_options(const Engine *engine);
// Whether some backend takes the node. A NodeFilter, with the engine as its context.
bool engine_supports(void *engine, const Node *node, Error *reason);

// Rewrites the graph, which must outlive the program. After a failure it can be tried again.
Program *program_create(Engine *engine, Graph *graph, Error *error);
void program_destroy(Program *program);
const Graph *program_graph(const Program *program);

// None has a value at first, or after a reset. Executions that share them must take turns. They are freed by
// the last release; creating them is the first retain.
Variables *variables_create(int count, Error *error);
Variables *variables_retain(Variables *variables);
void variables_release(Variables *variables);
void variables_reset(Variables *variables);

// `variables` may be NULL if the program uses none.
Execution *execution_create(Program *program, Variables *variables, Error *error);
void execution_destroy(Execution *execution);

typedef struct {
    Shape shape;
    void *data;
} Value;

// The caller keeps each input up to date here. Planning takes NULL for values that are not known yet.
Value *execution_input(Execution *execution, int index);

// Does before a run what the run would otherwise do as it goes: works out shapes, packs weights and takes
// memory. It fails only for what is sure to run.
bool execution_plan(Execution *execution, int threads, Error *error);
// After that, what an output will be, with NULL data unless its values are known too. NULL if only a run can
// tell its shape.
const Value *execution_forecast(const Execution *execution, int output);

// Gives a run the memory for an output, once that has a shape. It may be the very memory of an input. NULL on
// failure, and never otherwise.
typedef void *(*OutputSink)(void *context, int output, const Tensor *planned, Error *error);

// Reads and writes the caller's buffers directly, and nothing outside them. It allocates only for shapes that
// are new, and to start a team of threads.
bool execution_run(Execution *execution, int threads, OutputSink sink, void *context, Error *error);
// Makes a run that has started fail soon. Any thread may call it, and so may a signal handler.
void execution_cancel(Execution *execution);

typedef struct {
    int node;              // the model's index of the step's first operator
    const char *operators; // as in "CONV_2D+ADD"
    const char *backend, *kernel, *shapes;
    double multiply_adds;
    double seconds; // the mean of the timed runs, leaving out the first if there are more
} StepReport;

// A step of the latest plans, whose runs are timed from then on. It is valid until the next plan or run.
// NULL past the last, or if out of memory.
const StepReport *execution_step(Execution *execution, int index);
