// A session: an execution, the caller's buffers, and the memory for state and for unbound outputs.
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

typedef struct {
    ablegate_tensor tensor;
    Buffer bound;
    Buffer own; // outputs only
} Port;

struct ablegate_session {
    ablegate_model *model;
    const Entry *entry;
    Execution *execution;
    Arena arena;
    Port *inputs, *outputs;
    ablegate_step step;
    Error error;

    // By the graph's inputs, which are the signature's less any constants, and then the variables.
    Port **feeds; // NULL for a variable that the caller does not see
    Shape *shapes;
    void **input_data;
    void **output_data;
};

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
        session->shapes[i] = tensor->shape;
        if (!tensor->is_variable) continue;
        session->input_data[i] = arena_alloc(&session->arena, tensor_bytes(tensor), 1);
        if (!session->input_data[i]) return false;
    }
    return true;
}

static bool set_up(ablegate_session *session, Error *error) {
    const ablegate_signature *signature = &session->entry->signature;
    const Graph *graph = program_graph(session->entry->program);
    Arena *arena = &session->arena;
    session->inputs = copy_ports(arena, signature->inputs, signature->input_count);
    session->outputs = copy_ports(arena, signature->outputs, signature->output_count);
    session->feeds = ARENA_NEW(arena, Port *, (size_t)graph->input_count);
    session->shapes = ARENA_NEW(arena, Shape, (size_t)graph->input_count);
    session->input_data = ARENA_NEW(arena, void *, (size_t)graph->input_count);
    session->output_data = ARENA_NEW(arena, void *, (size_t)graph->output_count);
    if (!session->inputs || !session->outputs || !session->feeds || !session->shapes ||
        !session->input_data || !session->output_data || !connect_inputs(session, graph))
        return OUT_OF_MEMORY(error);
    ablegate_reset(session);
    session->execution = execution_create(session->entry->program, error);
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
    return NULL;
}

ablegate_session *ablegate_session_create(ablegate_model *model, const char *signature, char *error,
                                          size_t error_size) {
    Error problem;
    const Entry *entry = find_entry(model, signature, &problem);
    ablegate_session *session = entry ? calloc(1, sizeof *session) : NULL;
    if (session) {
        model->users++;
        session->model = model;
        session->entry = entry;
        if (set_up(session, &problem)) return session;
    } else if (entry) {
        error_out_of_memory(&problem);
    }
    error_copy(&problem, error, error_size);
    ablegate_session_destroy(session);
    return NULL;
}

void ablegate_session_destroy(ablegate_session *session) {
    if (!session) return;
    execution_destroy(session->execution);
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

bool ablegate_resize_input(ablegate_session *session, int index, const int32_t *shape, int rank) {
    Port *port = input_port(session, index, &session->error);
    return port && port_set_shape(&port->tensor, shape, rank, &session->error);
}

static bool bind_port(ablegate_session *session, Port *port, void *data, size_t bytes) {
    if (!port) return false;
    const size_t alignment = MAX(port_element_size(&port->tensor), 1);
    if ((uintptr_t)data % alignment)
        return FAIL(&session->error, "the buffer for '%s' must be aligned to %zu bytes", port->tensor.name,
                    alignment);
    port->bound = (Buffer){data, data ? bytes : 0};
    port->tensor.data = data;
    return true;
}

bool ablegate_bind_input(ablegate_session *session, int index, const void *data, size_t bytes) {
    return bind_port(session, input_port(session, index, &session->error), (void *)data, bytes);
}

bool ablegate_bind_output(ablegate_session *session, int index, void *data, size_t bytes) {
    return bind_port(session, output_port(session, index, &session->error), data, bytes);
}

static Shape port_shape(const Port *port) {
    Shape shape = {.rank = port->tensor.rank};
    memcpy(shape.dim, port->tensor.shape, sizeof shape.dim);
    return shape;
}

static bool wrong_size(const Port *port, const char *role, Error *error) {
    const Shape shape = port_shape(port);
    if (!port->bound.data) return FAIL(error, "%s '%s' has no buffer bound", role, port->tensor.name);
    return FAIL(error, "%s '%s' has shape %s and needs %zu bytes, but its buffer has %zu", role,
                port->tensor.name, shape_text(&shape).text, port->tensor.bytes, port->bound.bytes);
}

static bool gather_shapes(ablegate_session *session) {
    const Graph *graph = program_graph(session->entry->program);
    for (int i = 0; i < graph->input_count; i++) {
        const Port *port = session->feeds[i];
        if (!port) continue;
        const Shape shape = port_shape(port);
        if (graph->inputs[i]->is_variable && !shape_equal(&shape, &session->shapes[i]))
            return FAIL(&session->error, "input '%s' is state, and cannot be resized", port->tensor.name);
        session->shapes[i] = shape;
    }
    return true;
}

static bool gather_values(ablegate_session *session) {
    const Graph *graph = program_graph(session->entry->program);
    for (int i = 0; i < graph->input_count; i++) {
        const Port *port = session->feeds[i];
        if (!port) continue;
        if (port->bound.bytes != port->tensor.bytes) return wrong_size(port, "input", &session->error);
        // An empty input may be unbound, and still needs an address.
        void *data = port->bound.data ? port->bound.data : session->shapes;
        if (graph->inputs[i]->is_variable) // a run writes to it, and the caller's buffer is read-only
            memcpy(session->input_data[i], data, port->bound.bytes);
        else
            session->input_data[i] = data;
    }
    return true;
}

static bool provide_buffer(Port *port, Error *error) {
    if (!port->own.data || port->own.bytes < port->tensor.bytes) {
        buffer_free(port->own.data, port->own.bytes);
        port->own = (Buffer){buffer_alloc(port->tensor.bytes), port->tensor.bytes};
    }
    port->tensor.data = port->own.data;
    return port->own.data || OUT_OF_MEMORY(error);
}

// The importer has declined any node whose shape depends on values, so planning needs none.
bool ablegate_plan(ablegate_session *session) {
    Error *error = &session->error;
    if (!gather_shapes(session) ||
        !execution_plan(session->execution, session->shapes, NULL, DEFAULT_THREADS, error))
        return false;
    const Graph *graph = execution_graph(session->execution);
    for (int i = 0; i < graph->output_count; i++) {
        Port *port = &session->outputs[i];
        const Shape *shape = &graph->outputs[i]->shape;
        if (!port->bound.data) port->tensor.data = NULL;
        if (!port_set_shape(&port->tensor, shape->dim, shape->rank, error)) return false;
        if (!port->bound.data && !provide_buffer(port, error)) return false;
        session->output_data[i] = (void *)port->tensor.data;
    }
    return true;
}

static bool apart(const Port *output, const Port *other, Error *error) {
    const uintptr_t a = (uintptr_t)output->tensor.data, b = (uintptr_t)other->tensor.data;
    return MAX(a, b) >= MIN(a + output->tensor.bytes, b + other->tensor.bytes) ||
           FAIL(error, "the buffer of output '%s' overlaps that of '%s'", output->tensor.name,
                other->tensor.name);
}

static bool check_outputs(ablegate_session *session) {
    const ablegate_signature *signature = &session->entry->signature;
    for (int i = 0; i < signature->output_count; i++) {
        const Port *port = &session->outputs[i];
        if (port->bound.data && port->bound.bytes < port->tensor.bytes)
            return wrong_size(port, "output", &session->error);
        for (int k = 0; k < signature->input_count; k++)
            if (!apart(port, &session->inputs[k], &session->error)) return false;
        for (int k = 0; k < i; k++)
            if (!apart(port, &session->outputs[k], &session->error)) return false;
    }
    return true;
}

bool ablegate_run(ablegate_session *session) {
    return ablegate_plan(session) && gather_values(session) && check_outputs(session) &&
           execution_run(session->execution, session->input_data, session->output_data, &session->error);
}

// As in TFLite, only int8 state starts at its zero point.
void ablegate_reset(ablegate_session *session) {
    const Graph *graph = program_graph(session->entry->program);
    for (int i = 0; i < graph->input_count; i++) {
        const Tensor *tensor = graph->inputs[i];
        if (!tensor->is_variable) continue;
        const int start = tensor->type == TYPE_I8 ? tensor->quant.zero_point : 0;
        memset(session->input_data[i], start, tensor_bytes(tensor));
    }
}

const ablegate_step *ablegate_session_step(ablegate_session *session, int index) {
    int count = 0;
    const StepReport *steps = execution_steps(session->execution, &count);
    if (!steps || index < 0 || index >= count) return NULL;
    const StepReport *step = &steps[index];
    session->step = (ablegate_step){.node = step->node,
                                    .operators = step->operators,
                                    .backend = step->backend,
                                    .kernel = step->kernel,
                                    .shapes = step->shapes,
                                    .multiply_adds = step->multiply_adds,
                                    .seconds = step->seconds};
    return &session->step;
}
