// The three commands, and what they share.
#pragma once

#include "arguments.h"

#include <ablegate.h>

typedef struct {
    ablegate_model *model;
    ablegate_session *session;
} Loaded;

// Each leaves what it opens in `loaded`, for the caller to close.
bool command_run(const Arguments *arguments, Loaded *loaded);
bool command_bench(const Arguments *arguments, Loaded *loaded);
bool command_inspect(const Arguments *arguments, Loaded *loaded);

bool open_model(const Arguments *arguments, Loaded *loaded);
bool open_session(const Arguments *arguments, Loaded *loaded);
// Passes on the result of a call on the session, after saying why if it failed.
bool succeeded(const Loaded *loaded, bool result);

// These write the fields of an object that is open.
void json_tensor_fields(const ablegate_tensor *tensor);
void json_step_fields(const ablegate_step *step);

// The columns that end each line of a table of steps.
typedef struct {
    int operators, kernel;
} StepWidths;

extern const ablegate_step STEP_HEADINGS;
StepWidths measure_steps(ablegate_session *session);
void print_step_columns(StepWidths widths, const ablegate_step *step);
