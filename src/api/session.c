// A session: an execution, the caller's buffers, and the memory for state and for unbound outputs.
#include "api/carried.h"
#include "api/model.h"
#include "base/maths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_THREADS = 1 }; // in the place of an interpreter's count

typedef struct {
    void *data;
    size_t bytes;
} Buffer;

typedef struct Port {
    ablegate_tensor tensor;
    Buffer bound;
    const struct Port *partner; // if it is carried: the port at the other end, which has the same buffer
    // Of an output:
    Buffer own;
    bool is_placed; // the run has been told where it goes
} Port;

struct ablegate_session {
    ablegate_model *model;
    const Entry *entry;
    Variables *variables;
    Carried *carried;
    Execution *execution;
    Arena arena;
    Port *inputs, *outputs;
    ablegate_step step;
    Error error;

    bool is_resized;

    // By the graph's inputs, which are the signature's less any constants, and then the operators' states.
    Port **feeds;  // NULL for a state that the caller does not see
    void **states; // NULL for what is no state
};

// The failure of a call that has put its reason in the session.
static bool failed(const ablegate_session *session, Cause cause) {
    return error_publish(&session->error, cause, NULL, 0);
}

static Port *copy_ports(Arena *arena, const ablegate_tensor *const *tensors, int count) {
    Port *ports = ARENA_NEW(arena, Port, (size_t)count);
    for (int i = 0; ports && i < count; i++) ports[i].tensor = *tensors[i];
    return ports;
}

static bool connect_inputs(ablegate_session *session, const Graph *graph) {
    const FileSubgraph *subgraph = session->entry->subgraph;
    for (int i = 0; i < graph->input_count; i++) {
        const Tensor *tensor = graph->inputs[i];
        for (int port = 0; port < subgraph->view.ports.input_count; port++)
            if (subgraph->view.ports.inputs[port] == tensor->source)
                session->feeds[i] = &session->inputs[port];
        if (!tensor->is_variable) continue;
        session->states[i] = arena_alloc(&session->arena, tensor_bytes(tensor), 1);
        if (!session->states[i]) return false;
    }
    return true;
}

// As in TFLite, only int8 state starts at its zero point.
static void reset_states(const ablegate_session *session) {
    const Graph *graph = program_graph(session->entry->program);
    for (int i = 0; i < graph->input_count; i++) {
        const Tensor *tensor = graph->inputs[i];
        const int start = tensor->type == TYPE_I8 ? tensor->quant.zero_point : 0;
        if (session->states[i]) memset(session->states[i], start, tensor_bytes(tensor));
    }
}

static bool set_up(ablegate_session *session, const ablegate_session *shared, Error *error) {
    const ablegate_signature *signature = &session->entry->signature;
    const Graph *graph = program_graph(session->entry->program);
    Arena *arena = &session->arena;
    session->inputs = copy_ports(arena, signature->inputs, signature->input_count);
    session->outputs = copy_ports(arena, signature->outputs, signature->output_count);
    session->feeds = ARENA_NEW(arena, Port *, (size_t)graph->input_count);
    session->states = ARENA_NEW(arena, void *, (size_t)graph->input_count);
    if (!session->inputs || !session->outputs || !session->feeds || !session->states ||
        !connect_inputs(session, graph))
        return OUT_OF_MEMORY(error);
    reset_states(session);
    session->variables = shared ? variables_retain(shared->variables)
                                : variables_create(session->model->variables.count, error);
    session->carried =
        shared ? carried_retain(shared->carried) : carried_create(session->model->budget, error);
    if (session->variables && session->carried)
        session->execution = execution_create(session->entry->program, session->variables, error);
    return session->execution;
}

static const Entry *find_entry(const ablegate_model *model, const char *name, Error *error) {
    char known[512] = "";
    for (int i = 0; i < model->entry_count; i++) {
        const Entry *entry = &model->entries[i];
        if (!name || !strcmp(name, entry->signature.name)) {
            *error = entry->refusal;
            return entry->program ? entry : NULL;
        }
        const size_t used = strlen(known);
        if (*entry->signature.name)
            snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", entry->signature.name);
    }
    error_set(error, "the model has no signature '%s'; it has %s", name, *known ? known : "none");
    error_set_cause(error, CAUSE_BAD_ARGUMENT);
    return NULL;
}

static ablegate_session *create_session(ablegate_model *model, const char *signature,
                                        const ablegate_session *shared, char *error, size_t error_size) {
    Error problem;
    const Entry *entry = find_entry(model, signature, &problem);
    ablegate_session *session = entry ? calloc(1, sizeof *session) : NULL;
    if (session) {
        model->users++;
        session->model = model;
        session->entry = entry;
        if (set_up(session, shared, &problem)) return session;
    } else if (entry) {
        error_out_of_memory(&problem);
    }
    error_publish(&problem, CAUSE_BAD_MODEL, error, error_size);
    ablegate_session_destroy(session);
    return NULL;
}

ablegate_session *ablegate_session_create(ablegate_model *model, const char *signature, char *error,
                                          size_t error_size) {
    return create_session(model, signature, NULL, error, error_size);
}

ablegate_session *ablegate_session_create_sharing(ablegate_session *other, const char *signature, char *error,
                                                  size_t error_size) {
    return create_session(other->model, signature, other, error, error_size);
}

void ablegate_session_destroy(ablegate_session *session) {
    if (!session) return;
    execution_destroy(session->execution);
    variables_release(session->variables);
    carried_release(session->carried);
    for (int i = 0; session->outputs && i < session->entry->signature.output_count; i++)
        buffer_free(session->outputs[i].own.data, session->outputs[i].own.bytes);
    arena_free(&session->arena);
    ablegate_model_close(session->model);
    free(session);
}

const char *ablegate_last_error(const ablegate_session *session) {
    return session->error.text;
}

static Port *input_port(const ablegate_session *session, int index, Error *error) {
    const int count = session->entry->signature.input_count;
    if (index >= 0 && index < count) return &session->inputs[index];
    error_set(error, "there is no input %d; the model has %d", index, count);
    return NULL;
}

static Port *output_port(const ablegate_session *session, int index, Error *error) {
    const int count = session->entry->signature.output_count;
    if (index >= 0 && index < count) return &session->outputs[index];
    error_set(error, "there is no output %d; the model has %d", index, count);
    return NULL;
}

const ablegate_tensor *ablegate_input(const ablegate_session *session, int index) {
    const Port *port = input_port(session, index, NULL);
    return port ? &port->tensor : NULL;
}

const ablegate_tensor *ablegate_output(const ablegate_session *session, int index) {
    const Port *port = output_port(session, index, NULL);
    return port ? &port->tensor : NULL;
}

static Shape port_shape(const Port *port) {
    Shape shape = {.rank = port->tensor.rank};
    memcpy(shape.dim, port->tensor.shape, sizeof shape.dim);
    return shape;
}

static bool wrong_size(const Port *port, const char *role, Buffer given, Error *error) {
    const Shape shape = port_shape(port);
    if (!given.data) return FAIL(error, "%s '%s' has no buffer bound", role, port->tensor.name);
    return FAIL(error, "%s '%s' has shape %s and needs %zu bytes, but its buffer has %zu", role,
                port->tensor.name, shape_text(&shape).text, port->tensor.bytes, given.bytes);
}

// Passes on a NULL port, whose error has been set.
static bool is_free(const Port *port, const char *action, Error *error) {
    return port &&
           (!port->partner || FAIL(error, "'%s' is carried, and cannot be %s", port->tensor.name, action));
}

bool ablegate_resize_input(ablegate_session *session, int index, const int32_t *shape, int rank) {
    Error *error = &session->error;
    Port *port = input_port(session, index, error);
    session->is_resized = true;
    return (is_free(port, "resized", error) && port_set_shape(&port->tensor, shape, rank, error)) ||
           failed(session, CAUSE_BAD_ARGUMENT);
}

static bool bind_port(ablegate_session *session, Port *port, void *data, size_t bytes) {
    if (!is_free(port, "bound", &session->error)) return false;
    const size_t alignment = MAX(port_element_size(&port->tensor), 1);
    if ((uintptr_t)data % alignment)
        return FAIL(&session->error, "the buffer for '%s' must be aligned to %zu bytes", port->tensor.name,
                    alignment);
    port->bound = (Buffer){data, data ? bytes : 0};
    port->tensor.data = data;
    return true;
}

static bool set_carried(const Port *port, Buffer given, Error *error) {
    if (given.data && given.bytes != port->bound.bytes) return wrong_size(port, "input", given, error);
    if (given.data) memmove(port->bound.data, given.data, given.bytes);
    return true;
}

bool ablegate_bind_input(ablegate_session *session, int index, const void *data, size_t bytes) {
    Port *port = input_port(session, index, &session->error);
    return (port && port->partner ? set_carried(port, (Buffer){(void *)data, bytes}, &session->error)
                                  : bind_port(session, port, (void *)data, bytes)) ||
           failed(session, CAUSE_BAD_ARGUMENT);
}

bool ablegate_bind_output(ablegate_session *session, int index, void *data, size_t bytes) {
    return bind_port(session, output_port(session, index, &session->error), data, bytes) ||
           failed(session, CAUSE_BAD_ARGUMENT);
}

static bool carry(ablegate_session *session, Port *output, Port *input, Error *error) {
    if (!is_free(output, "carried again", error) || !is_free(input, "carried again", error)) return false;
    if (!ports_encode_alike(&output->tensor, &input->tensor))
        return FAIL(error, "output '%s' and input '%s' differ in type or quantisation", output->tensor.name,
                    input->tensor.name);
    void *data = carried_buffer(session->carried, &input->tensor, error);
    if (!data) return false;
    output->bound = input->bound = (Buffer){data, input->tensor.bytes};
    output->tensor.data = input->tensor.data = data;
    output->partner = input;
    input->partner = output;
    return true;
}

bool ablegate_carry(ablegate_session *session, int output, int input) {
    Error *error = &session->error;
    return carry(session, output_port(session, output, error), input_port(session, input, error), error) ||
           failed(session, CAUSE_BAD_ARGUMENT);
}

// A plan is made before there are values, and a run after.
static bool gather_inputs(ablegate_session *session, bool with_values) {
    const Graph *graph = program_graph(session->entry->program);
    for (int i = 0; i < graph->input_count; i++) {
        Value *value = execution_input(session->execution, i);
        const Port *port = session->feeds[i];
        void *state = session->states[i];
        value->data = with_values ? state : NULL;
        if (!port) continue;
        const Shape shape = port_shape(port);
        if (state && !shape_equal(&shape, &value->shape))
            return FAIL(&session->error, "input '%s' is state, and cannot be resized", port->tensor.name);
        value->shape = shape;
        if (!with_values) continue;
        if (port->bound.bytes != port->tensor.bytes)
            return wrong_size(port, "input", port->bound, &session->error);
        void *data = port->bound.data ? port->bound.data : session; // an empty input needs an address too
        if (state) // a run writes to it, and the caller's buffer is read-only
            memcpy(state, data, port->bound.bytes);
        else
            value->data = data;
    }
    return true;
}

static bool fills_partner(const Port *output, const Shape *shape, Error *error) {
    const Shape wanted = port_shape(output->partner);
    return shape_count(shape) == shape_count(&wanted) ||
           FAIL(error, "output '%s' has shape %s, and cannot be carried to input '%s' of shape %s",
                output->tensor.name, shape_text(shape).text, output->partner->tensor.name,
                shape_text(&wanted).text) ||
           error_set_cause(error, CAUSE_BAD_ARGUMENT);
}

static bool size_output(Port *port, const Shape *shape, Error *error) {
    if (port->partner && !fills_partner(port, shape, error)) return false;
    if (!port->bound.data) port->tensor.data = NULL;
    if (!port_set_shape(&port->tensor, shape->dim, shape->rank, error)) return false;
    if (port->bound.data) return true;
    if (!port->own.data || port->own.bytes < port->tensor.bytes) {
        buffer_free(port->own.data, port->own.bytes);
        port->own = (Buffer){buffer_alloc(port->tensor.bytes), port->tensor.bytes};
    }
    port->tensor.data = port->own.data;
    return port->own.data || OUT_OF_MEMORY(error);
}

bool ablegate_plan(ablegate_session *session) {
    Error *error = &session->error;
    if (!gather_inputs(session, false) || !execution_plan(session->execution, DEFAULT_THREADS, error))
        return failed(session, session->is_resized ? CAUSE_BAD_ARGUMENT : CAUSE_BAD_MODEL);
    for (int i = 0; i < session->entry->signature.output_count; i++) {
        const Value *forecast = execution_forecast(session->execution, i);
        session->outputs[i].tensor.is_sized_by_run = !forecast;
        if (forecast && !size_output(&session->outputs[i], &forecast->shape, error))
            return failed(session, CAUSE_BAD_MODEL);
    }
    return true;
}

static bool apart(const Port *output, const Port *other, Error *error) {
    const uintptr_t a = (uintptr_t)output->tensor.data, b = (uintptr_t)other->tensor.data;
    return other == output->partner || MAX(a, b) >= MIN(a + output->tensor.bytes, b + other->tensor.bytes) ||
           FAIL(error, "the buffer of output '%s' overlaps that of '%s'", output->tensor.name,
                other->tensor.name);
}

static bool place_output(ablegate_session *session, Port *port, const Shape *shape, Error *error) {
    const ablegate_signature *signature = &session->entry->signature;
    if (!size_output(port, shape, error)) return false;
    if (port->bound.data && port->bound.bytes < port->tensor.bytes)
        return wrong_size(port, "output", port->bound, error);
    for (int i = 0; i < signature->input_count; i++)
        if (!apart(port, &session->inputs[i], error)) return false;
    for (int i = 0; i < signature->output_count; i++)
        if (session->outputs[i].is_placed && !apart(port, &session->outputs[i], error)) return false;
    return port->is_placed = true;
}

static void *output_address(void *context, int index, const Tensor *planned, Error *error) {
    ablegate_session *session = context;
    Port *port = &session->outputs[index];
    return place_output(session, port, &planned->shape, error) ? (void *)port->tensor.data : NULL;
}

// A run fails by its arguments, unless the model cannot be planned even at its own shapes.
static Cause cause_of_failed_run(ablegate_session *session) {
    if (session->error.cause || session->is_resized || !gather_inputs(session, false))
        return CAUSE_BAD_ARGUMENT;
    Error problem;
    return execution_plan(session->execution, DEFAULT_THREADS, &problem) || problem.cause ? CAUSE_BAD_ARGUMENT
                                                                                          : CAUSE_BAD_MODEL;
}

bool ablegate_run(ablegate_session *session) {
    for (int i = 0; i < session->entry->signature.output_count; i++) session->outputs[i].is_placed = false;
    if (!gather_inputs(session, true)) return failed(session, CAUSE_BAD_ARGUMENT);
    return execution_run(session->execution, DEFAULT_THREADS, output_address, session, &session->error) ||
           failed(session, cause_of_failed_run(session));
}

void ablegate_cancel(ablegate_session *session) {
    execution_cancel(session->execution);
}

void ablegate_reset(ablegate_session *session) {
    reset_states(session);
    variables_reset(session->variables);
    carried_reset(session->carried);
}

const ablegate_step *ablegate_session_step(ablegate_session *session, int index) {
    const StepReport *step = execution_step(session->execution, index);
    if (!step) return NULL;
    session->step = (ablegate_step){.node = step->node,
                                    .operators = step->operators,
                                    .backend = step->backend,
                                    .kernel = step->kernel,
                                    .shapes = step->shapes,
                                    .multiply_adds = step->multiply_adds,
                                    .seconds = step->seconds};
    return &session->step;
}
