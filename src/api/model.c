// Opening a model: each signature is described, imported and made into a program.
#include "api/model.h"

#include "base/maths.h"
#include "tflite/import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)ABLEGATE_MAX_RANK == (int)MAX_RANK, "public shapes hold any shape of the graph");

enum { MAX_SIGNATURES = 256, MAX_PORTS = 4096, DECLINES_NAMED = 3 };

static const Type graph_types[] = {
    [ABLEGATE_UNSUPPORTED] = TYPE_NONE, [ABLEGATE_FLOAT32] = TYPE_F32, [ABLEGATE_FLOAT16] = TYPE_F16,
    [ABLEGATE_INT8] = TYPE_I8,          [ABLEGATE_UINT8] = TYPE_U8,    [ABLEGATE_INT16] = TYPE_I16,
    [ABLEGATE_INT32] = TYPE_I32,        [ABLEGATE_INT64] = TYPE_I64,   [ABLEGATE_BOOL] = TYPE_BOOL,
    [ABLEGATE_UINT16] = TYPE_U16,       [ABLEGATE_UINT32] = TYPE_U32,  [ABLEGATE_UINT64] = TYPE_U64,
    [ABLEGATE_COMPLEX64] = TYPE_C64,
};

static ablegate_type public_type(Type type) {
    for (int i = 0; i < COUNT_OF(graph_types); i++)
        if (graph_types[i] == type) return (ablegate_type)i;
    return ABLEGATE_UNSUPPORTED;
}

size_t port_element_size(const ablegate_tensor *port) {
    return port->type == ABLEGATE_UNSUPPORTED ? 0 : type_size(graph_types[port->type]);
}

bool port_set_shape(ablegate_tensor *port, const int32_t *shape, int rank, Error *error) {
    if (rank < 0 || rank > MAX_RANK) return FAIL(error, "'%s' cannot have rank %d", port->name, rank);
    int32_t extents[MAX_RANK] = {0}; // `shape` may be the port's own
    ptrdiff_t bytes = (ptrdiff_t)port_element_size(port);
    for (int axis = 0; axis < rank; axis++) {
        extents[axis] = shape[axis];
        if (shape[axis] < 0)
            return FAIL(error, "'%s' cannot have a dimension of %d", port->name, shape[axis]);
        if (__builtin_mul_overflow(bytes, shape[axis], &bytes))
            return FAIL(error, "'%s' is too large", port->name);
    }
    memcpy(port->shape, extents, sizeof extents);
    port->rank = rank;
    port->bytes = (size_t)bytes;
    return true;
}

static bool describe_ports(Arena *arena, const FileSubgraph *subgraph, const int32_t *tensors, int count,
                           FlatVector names, const ablegate_tensor *const **result, Error *error) {
    if (count > MAX_PORTS || names.count > MAX_PORTS)
        return FAIL(error, "the model has more than %d inputs or outputs", MAX_PORTS);
    const ablegate_tensor **list = ARENA_NEW(arena, const ablegate_tensor *, (size_t)count);
    ablegate_tensor *ports = ARENA_NEW(arena, ablegate_tensor, (size_t)count);
    if (!list || !ports) return OUT_OF_MEMORY(error);
    for (int i = 0; i < count; i++) {
        int repeat = 0;
        for (int earlier = 0; earlier < i; earlier++) repeat += tensors[earlier] == tensors[i];
        const FilePort port = file_port(subgraph, tensors[i], names, repeat);
        ports[i] = (ablegate_tensor){.name = port.name,
                                     .type = public_type(port.type),
                                     .dynamic_axes = port.dynamic_axes,
                                     .scale = port.scale,
                                     .zero_point = port.zero_point};
        if (!port_set_shape(&ports[i], port.shape.dim, port.shape.rank, error)) return false;
        list[i] = &ports[i];
    }
    *result = list;
    return true;
}

// Offers every node to the importer, going on past a refusal so that all of them can be listed.
// Sets `cause` if one was refused for lack of memory.
static bool import_nodes(Arena *arena, Importer *importer, Entry *entry, Cause *cause, Error *error) {
    const SubgraphView *view = &entry->subgraph->view;
    const int count = entry->signature.node_count;
    const ablegate_node **list = ARENA_NEW(arena, const ablegate_node *, (size_t)count);
    ablegate_node *nodes = ARENA_NEW(arena, ablegate_node, (size_t)count);
    if (!list || !nodes) return OUT_OF_MEMORY(error);
    entry->signature.nodes = list;
    for (int i = 0; i < count; i++) {
        NodeView node;
        Error reason;
        if (!view->node(view, i, &node, error)) return false;
        list[i] = &nodes[i];
        nodes[i].name = operator_name(&node);
        if (importer_add(importer, i, &reason)) continue;
        if (reason.cause == CAUSE_MEMORY) *cause = CAUSE_MEMORY;
        nodes[i].declined = arena_copy(arena, reason.text, strlen(reason.text) + 1);
        if (!nodes[i].declined) return OUT_OF_MEMORY(error);
    }
    return true;
}

static bool takes_all_nodes(const ablegate_signature *signature, Error *error) {
    char named[DECLINES_NAMED * 288] = "";
    int declined = 0;
    for (int i = 0; i < signature->node_count; i++) {
        const ablegate_node *node = signature->nodes[i];
        if (!node->declined || ++declined > DECLINES_NAMED) continue;
        const size_t used = strlen(named);
        snprintf(named + used, sizeof named - used, "%snode %d, %.50s (%.210s)", used ? "; " : "", i,
                 node->name, node->declined);
    }
    return !declined ||
           FAIL(error,
                "ablegate cannot run %d of the model's %d nodes: %s%s. Use it as a delegate, which leaves "
                "such nodes to TensorFlow Lite or LiteRT",
                declined, signature->node_count, named, declined > DECLINES_NAMED ? "; ..." : "");
}

static bool takes_all_inputs(const ablegate_signature *signature, Error *error) {
    for (int i = 0; i < signature->input_count; i++)
        if (signature->inputs[i]->type == ABLEGATE_UNSUPPORTED)
            return FAIL(error, "input '%s': its type is not supported", signature->inputs[i]->name);
    return true;
}

// Fails only if the model cannot be described. One that cannot run gets a refusal instead of a program.
static bool build_program(ablegate_model *model, Entry *entry, Error *error) {
    const FileSubgraph *subgraph = entry->subgraph;
    const ImportRules rules = {model->budget, engine_supports, model->engine, .variables = &model->variables};
    Importer *importer = importer_create(&subgraph->view, &rules, error);
    if (!importer) return false;
    Cause cause = CAUSE_UNSUPPORTED;
    const bool described =
        import_nodes(&model->arena, importer, entry, &cause, error) && file_is_sound(&model->file, error);
    if (described && takes_all_nodes(&entry->signature, &entry->refusal) &&
        takes_all_inputs(&entry->signature, &entry->refusal)) {
        Graph *graph = entry->graph =
            importer_finish(importer, subgraph->view.ports.inputs, subgraph->view.ports.input_count,
                            subgraph->view.ports.outputs, subgraph->view.ports.output_count, &entry->refusal);
        if (graph) entry->program = program_create(model->engine, graph, &entry->refusal);
        if (entry->program) model->budget = program_graph(entry->program)->budget;
    } else {
        error_set_cause(&entry->refusal, cause);
    }
    importer_destroy(importer);
    return described;
}

static bool add_entry(ablegate_model *model, FileSignature source, Error *error) {
    const FileSubgraph *subgraph = file_subgraph(&model->file, source.subgraph, error);
    if (!subgraph) return false;
    Entry *entry = &model->entries[model->entry_count++];
    entry->subgraph = subgraph;
    entry->signature = (ablegate_signature){.name = source.name,
                                            .input_count = subgraph->view.ports.input_count,
                                            .output_count = subgraph->view.ports.output_count,
                                            .node_count = subgraph->view.node_count};
    return describe_ports(&model->arena, subgraph, subgraph->view.ports.inputs,
                          subgraph->view.ports.input_count, source.inputs, &entry->signature.inputs, error) &&
           describe_ports(&model->arena, subgraph, subgraph->view.ports.outputs,
                          subgraph->view.ports.output_count, source.outputs, &entry->signature.outputs,
                          error) &&
           build_program(model, entry, error);
}

// The main graph comes first, whether or not a signature names it.
static bool add_entries(ablegate_model *model, Error *error) {
    const uint32_t count = model->file.signatures.count;
    if (count > MAX_SIGNATURES) return FAIL(error, "the model has more than %d signatures", MAX_SIGNATURES);
    model->entries = ARENA_NEW(&model->arena, Entry, count + 1);
    if (!model->entries) return OUT_OF_MEMORY(error);
    uint32_t first = 0;
    while (first < count && file_signature(&model->file, first).subgraph != 0) first++;
    const FileSignature unnamed = {.name = ""};
    if (!add_entry(model, first < count ? file_signature(&model->file, first) : unnamed, error)) return false;
    for (uint32_t i = 0; i < count; i++)
        if (i != first && !add_entry(model, file_signature(&model->file, i), error)) return false;
    return true;
}

static bool add_sections(ablegate_model *model, Error *error) {
    const Container *container = &model->file.container;
    model->sections = ARENA_NEW(&model->arena, ablegate_section, (size_t)container->count);
    if (!model->sections) return OUT_OF_MEMORY(error);
    for (int i = 0; i < container->count; i++) {
        const Section *section = &container->sections[i];
        model->sections[i] =
            (ablegate_section){section->kind, section->model_type, section->bytes, section->size};
    }
    return true;
}

static bool load(ablegate_model *model, Error *error) {
    return add_sections(model, error) && add_entries(model, error);
}

static ablegate_model *create_model(const char *const *options, Error *error) {
    ablegate_model *model = calloc(1, sizeof *model);
    if (!model) {
        error_out_of_memory(error);
        return NULL;
    }
    model->users = 1;
    options_init(&model->options);
    if (options_set_list(&model->options, options, error)) {
        model->budget = budget_of(model->options.max_memory_mb);
        model->engine = engine_create(&model->options, error);
    }
    if (model->engine) return model;
    error_set_cause(error, CAUSE_BAD_ARGUMENT);
    ablegate_model_close(model);
    return NULL;
}

ablegate_model *ablegate_model_open(const char *path, const char *const *options, char *error,
                                    size_t error_size) {
    Error problem;
    ablegate_model *model = create_model(options, &problem);
    if (model && file_map(&model->file, path, &problem) && load(model, &problem)) return model;
    if (model) error_prefix(&problem, "%.400s", path);
    error_publish(&problem, CAUSE_BAD_MODEL, error, error_size);
    ablegate_model_close(model);
    return NULL;
}

ablegate_model *ablegate_model_open_memory(const void *data, size_t size, const char *const *options,
                                           char *error, size_t error_size) {
    Error problem;
    ablegate_model *model = create_model(options, &problem);
    if (model && file_borrow(&model->file, data, size, &problem) && load(model, &problem)) return model;
    error_publish(&problem, CAUSE_BAD_MODEL, error, error_size);
    ablegate_model_close(model);
    return NULL;
}

void ablegate_model_close(ablegate_model *model) {
    if (!model || --model->users) return;
    for (int i = 0; i < model->entry_count; i++) {
        program_destroy(model->entries[i].program);
        graph_destroy(model->entries[i].graph);
    }
    engine_destroy(model->engine);
    file_close(&model->file);
    arena_free(&model->variables.arena);
    arena_free(&model->arena);
    free(model);
}

const ablegate_signature *ablegate_model_signature(const ablegate_model *model, int index) {
    return index >= 0 && index < model->entry_count ? &model->entries[index].signature : NULL;
}

const ablegate_section *ablegate_model_section(const ablegate_model *model, int index) {
    return index >= 0 && index < model->file.container.count ? &model->sections[index] : NULL;
}
