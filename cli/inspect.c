// `ablegate inspect`
#include "commands.h"
#include "inputs.h"
#include "json.h"

#include <stdio.h>
#include <string.h>

// A signature with declined nodes has no session, and is described as the file declares it.
typedef struct {
    const ablegate_model *model;
    const ablegate_signature *signature;
    ablegate_session *session;
} Subject;

static const ablegate_tensor *input_of(const Subject *subject, int index) {
    return subject->session ? ablegate_input(subject->session, index) : subject->signature->inputs[index];
}

static const ablegate_tensor *output_of(const Subject *subject, int index) {
    return subject->session ? ablegate_output(subject->session, index) : subject->signature->outputs[index];
}

static const ablegate_step *step_of(const Subject *subject, int index) {
    return subject->session ? ablegate_session_step(subject->session, index) : NULL;
}

static int count_declined(const ablegate_signature *signature) {
    int count = 0;
    for (int i = 0; i < signature->node_count; i++) count += signature->nodes[i]->declined != NULL;
    return count;
}

// How many nodes have the same operator as this one, or 0 unless it is the first of them.
static int count_alike(const ablegate_signature *signature, int index) {
    const char *name = signature->nodes[index]->name;
    for (int i = index - 1; i >= 0; i--)
        if (!strcmp(signature->nodes[i]->name, name)) return 0;
    int count = 0;
    for (int i = index; i < signature->node_count; i++) count += !strcmp(signature->nodes[i]->name, name);
    return count;
}

static void print_tensor(const char *role, int index, const ablegate_tensor *tensor) {
    printf("%s %d '%s': %s", role, index, tensor->name, tensor_label(tensor).text);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dynamic_axes >> axis & 1) printf(", axis %d dynamic", axis);
    if (tensor->scale != 0) printf(", scale %g, zero point %d", tensor->scale, tensor->zero_point);
    putchar('\n');
}

static void print_nodes(const ablegate_signature *signature) {
    printf("\n%d nodes:\n", signature->node_count);
    for (int i = 0; i < signature->node_count; i++) {
        const int count = count_alike(signature, i);
        if (count) printf("%6d %s\n", count, signature->nodes[i]->name);
    }
    const int declined = count_declined(signature);
    if (!declined) return;
    printf("\n%d declined, so it runs only as a delegate, which leaves them to the interpreter:\n", declined);
    for (int i = 0; i < signature->node_count; i++) {
        const ablegate_node *node = signature->nodes[i];
        if (node->declined) printf("  node %d, %s: %s\n", i, node->name, node->declined);
    }
}

static void print_steps(const Subject *subject) {
    int count = 0;
    while (step_of(subject, count)) count++;
    printf("\nNone is declined. They run as %d steps, in which + joins what is fused:\n", count);
    const StepWidths widths = measure_steps(subject->session);
    printf("%6s", "node");
    print_step_columns(widths, &STEP_HEADINGS);
    for (int i = 0; i < count; i++) {
        const ablegate_step *step = step_of(subject, i);
        printf("%6d", step->node);
        print_step_columns(widths, step);
    }
}

static void print_text(const Subject *subject) {
    const ablegate_signature *signature = subject->signature, *each;
    for (int i = 0; (each = ablegate_model_signature(subject->model, i)); i++)
        if (*each->name) printf("signature '%s'%s\n", each->name, each == signature ? "" : " (not shown)");
    for (int i = 0; i < signature->input_count; i++) print_tensor("input", i, input_of(subject, i));
    for (int i = 0; i < signature->output_count; i++) print_tensor("output", i, output_of(subject, i));
    char name[256];
    for (int i = 0; ablegate_gpu_name(i, name, sizeof name); i++) printf("gpu-device %d: %s\n", i, name);
    print_nodes(signature);
    if (subject->session) print_steps(subject);
}

static void write_tensors_json(const Subject *subject, const char *key, int count,
                               const ablegate_tensor *(*tensor_of)(const Subject *, int)) {
    json_open(key, '[');
    for (int i = 0; i < count; i++) {
        json_open(NULL, '{');
        json_tensor_fields(tensor_of(subject, i));
        json_close('}');
    }
    json_close(']');
}

static void write_gpus_json(void) {
    char name[256];
    json_open("gpu_devices", '[');
    for (int i = 0; ablegate_gpu_name(i, name, sizeof name); i++) json_string(NULL, name);
    json_close(']');
}

static void write_json(const Subject *subject) {
    const ablegate_signature *signature = subject->signature, *each;
    json_open(NULL, '{');
    json_open("signatures", '[');
    for (int i = 0; (each = ablegate_model_signature(subject->model, i)); i++)
        if (*each->name) json_string(NULL, each->name);
    json_close(']');
    write_tensors_json(subject, "inputs", signature->input_count, input_of);
    write_tensors_json(subject, "outputs", signature->output_count, output_of);
    write_gpus_json();
    json_open("nodes", '[');
    for (int i = 0; i < signature->node_count; i++) {
        json_open(NULL, '{');
        json_string("operator", signature->nodes[i]->name);
        json_string("declined", signature->nodes[i]->declined);
        json_close('}');
    }
    json_close(']');
    json_open("steps", '[');
    for (int i = 0; step_of(subject, i); i++) {
        json_open(NULL, '{');
        json_step_fields(step_of(subject, i));
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

static const ablegate_signature *find_signature(const ablegate_model *model, const char *name) {
    for (int i = 0;; i++) {
        const ablegate_signature *signature = ablegate_model_signature(model, i);
        if (!signature || !name || !strcmp(signature->name, name)) return signature;
    }
}

bool command_inspect(const Arguments *arguments, Loaded *loaded) {
    if (!open_model(arguments, loaded)) return false;
    const ablegate_signature *signature = find_signature(loaded->model, arguments->signature);
    if (!signature) return open_session(arguments, loaded); // which fails, and lists the choices
    if (!count_declined(signature) &&
        !(open_session(arguments, loaded) && inputs_load(loaded->session, arguments) &&
          succeeded(loaded, ablegate_plan(loaded->session))))
        return false;
    (arguments->json ? write_json : print_text)(&(Subject){loaded->model, signature, loaded->session});
    return true;
}
