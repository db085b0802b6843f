#include "commands.h"

#include "fail.h"
#include "json.h"

#include <stdio.h>
#include <string.h>

bool open_model(const Arguments *arguments, Loaded *loaded) {
    char error[1024];
    loaded->model = ablegate_model_open(arguments->model, arguments->options.items, error, sizeof error);
    return loaded->model || FAIL("%s", error);
}

bool open_session(const Arguments *arguments, Loaded *loaded) {
    char error[1024];
    loaded->session = ablegate_session_create(loaded->model, arguments->signature, error, sizeof error);
    return loaded->session || FAIL("%s: %s", arguments->model, error);
}

bool succeeded(const Loaded *loaded, bool result) {
    return result || FAIL("%s", ablegate_last_error(loaded->session));
}

void json_tensor_fields(const ablegate_tensor *tensor) {
    json_string("name", tensor->name);
    json_string("type", element_label(element_of(tensor)).text);
    json_open("shape", '[');
    for (int axis = 0; axis < tensor->rank; axis++) json_number(NULL, tensor->shape[axis]);
    json_close(']');
    json_open("dynamic_axes", '[');
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dynamic_axes >> axis & 1) json_number(NULL, axis);
    json_close(']');
    json_number("scale", tensor->scale);
    json_number("zero_point", tensor->zero_point);
}

void json_step_fields(const ablegate_step *step) {
    json_number("node", step->node);
    json_string("operators", step->operators);
    json_string("backend", step->backend);
    json_string("kernel", step->kernel);
    json_string("shapes", step->shapes);
    json_number("multiply_adds", step->multiply_adds);
}

const ablegate_step STEP_HEADINGS = {
    .operators = "operators", .backend = "backend", .kernel = "kernel", .shapes = "shapes"};

static int widest(int width, const char *text) {
    return (int)strlen(text) > width ? (int)strlen(text) : width;
}

StepWidths measure_steps(ablegate_session *session) {
    StepWidths widths = {0};
    const ablegate_step *step = &STEP_HEADINGS;
    for (int i = 0; step; step = ablegate_session_step(session, i++))
        widths = (StepWidths){widest(widths.operators, step->operators), widest(widths.kernel, step->kernel)};
    return widths;
}

void print_step_columns(StepWidths widths, const ablegate_step *step) {
    printf("  %-*s  %-7s  %-*s  %s\n", widths.operators, step->operators, step->backend, widths.kernel,
           step->kernel, step->shapes);
}
