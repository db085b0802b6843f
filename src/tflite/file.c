#include "tflite/file.h"

#include "base/maths.h"
#include "graph/graph.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// Field numbers in TFLite's schema. A union takes two: its type, then its table.
enum { MODEL_VERSION, MODEL_OPERATOR_CODES, MODEL_SUBGRAPHS, MODEL_BUFFERS = 4, MODEL_SIGNATURES = 7 };
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS };
enum { CODE_NARROW, CODE_CUSTOM_NAME, CODE_VERSION, CODE_WIDE };
enum {
    OPERATOR_CODE,
    OPERATOR_INPUTS,
    OPERATOR_OUTPUTS,
    OPERATOR_OPTIONS_TYPE,
    OPERATOR_CUSTOM_OPTIONS = 5,
    OPERATOR_INTERMEDIATES = 8,
    OPERATOR_CUSTOM_OFFSET,
    OPERATOR_OPTIONS_2_TYPE = 11,
};
enum {
    TENSOR_SHAPE,
    TENSOR_TYPE,
    TENSOR_BUFFER,
    TENSOR_NAME,
    TENSOR_QUANTISATION,
    TENSOR_IS_VARIABLE,
    TENSOR_SPARSITY,
    TENSOR_SHAPE_SIGNATURE,
    TENSOR_EXTERNAL_BUFFER = 10,
};
enum { QUANT_SCALES = 2, QUANT_ZERO_POINTS, QUANT_DETAILS_TYPE, QUANT_DETAILS, QUANT_AXIS };
enum { DETAILS_BLOCKWISE = 2 };
enum { BLOCKWISE_SCALES, BLOCKWISE_ZERO_POINTS, BLOCKWISE_SIZE, BLOCKWISE_SHAPE };
enum { SPARSITY_ORDER, SPARSITY_BLOCK_MAP, SPARSITY_LEVELS };
enum { LEVEL_FORMAT, LEVEL_DENSE_SIZE, LEVEL_SEGMENTS_TYPE, LEVEL_INDICES_TYPE = 4 };
enum { BUFFER_DATA, BUFFER_OFFSET };
enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4 };
enum { PORT_NAME, PORT_TENSOR };

enum { SCHEMA_VERSION = 3, WORD = 4 };

// Records a fault of the file, as opposed to something valid that we cannot run.
#define DAMAGED(file, ...) FAIL((file)->damage.text[0] ? NULL : &(file)->damage, __VA_ARGS__)

bool file_is_sound(const ModelFile *file, Error *error) {
    if (file->flat.broken)
        return FAIL(error, "the model is damaged or cut short: an offset points outside its %zu bytes",
                    file->size);
    return !file->damage.text[0] || FAIL(error, "the model is damaged: %s", file->damage.text);
}

static bool read_model(ModelFile *file, const void *bytes, size_t size, Error *error) {
    file->bytes = bytes;
    file->size = size;
    if (!file_identify(bytes, size, error)) return false;
    const FlatTable model = flat_root(&file->flat, bytes, size);
    file->operator_codes = flat_vector(model, MODEL_OPERATOR_CODES, WORD);
    file->subgraphs = flat_vector(model, MODEL_SUBGRAPHS, WORD);
    file->buffers = flat_vector(model, MODEL_BUFFERS, WORD);
    file->signatures = flat_vector(model, MODEL_SIGNATURES, WORD);
    const unsigned version = (unsigned)flat_unsigned(model, MODEL_VERSION, WORD, 0);
    if (!file_is_sound(file, error)) return false;
    file->opened = ARENA_NEW(&file->arena, FileSubgraph *, file->subgraphs.count);
    if (!file->opened) return OUT_OF_MEMORY(error);
    return version == SCHEMA_VERSION ||
           FAIL(error, "the model has schema version %u, not %d", version, SCHEMA_VERSION);
}

bool file_borrow(ModelFile *file, const void *bytes, size_t size, Error *error) {
    if ((uintptr_t)bytes % WORD) return FAIL(error, "a model in memory must be aligned to %d bytes", WORD);
    if (!is_container(bytes, size)) return read_model(file, bytes, size, error);
    if (!container_read(&file->container, bytes, size, &file->arena, error)) return false;
    if (read_model(file, file->container.model->bytes, file->container.model->size, error)) return true;
    error_prefix(error, "in the .litertlm file");
    return false;
}

static bool map_descriptor(ModelFile *file, int descriptor, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status)) return FAIL(error, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode)) return FAIL(error, "not a .tflite model but a folder");
    if (!S_ISREG(status.st_mode)) return FAIL(error, "not a regular file, so it cannot be mapped");
    const size_t size = (size_t)status.st_size;
    // Shared, as only then does release_file_pages give back the weights that have been packed.
    void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0) : NULL;
    if (bytes == MAP_FAILED) return FAIL(error, "cannot map it: %s", strerror(errno));
    file->mapping = bytes;
    file->mapping_size = size;
    return file_borrow(file, bytes, size, error);
}

bool file_map(ModelFile *file, const char *path, Error *error) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return FAIL(error, "%s", strerror(errno)) || error_set_cause(error, CAUSE_BAD_ARGUMENT);
    const bool opened = map_descriptor(file, descriptor, error);
    close(descriptor);
    return opened;
}

void file_close(ModelFile *file) {
    if (file->mapping) munmap(file->mapping, file->mapping_size);
    arena_free(&file->arena);
}

// Bytes that lie in the vector `id`, or after the FlatBuffer, which cannot pass 2 GB. Then `offset_id` says
// where, and the field after it how many; an offset of 1 is the converter's placeholder.
static bool read_bytes(ModelFile *file, FlatTable table, int id, int offset_id, const void **data,
                       size_t *size) {
    const uint64_t offset = flat_unsigned(table, offset_id, 8, 0);
    const uint64_t length = flat_unsigned(table, offset_id + 1, 8, 0);
    if (offset <= 1) {
        const FlatVector inside = flat_vector(table, id, 1);
        *data = inside.data;
        *size = inside.count;
    } else if (offset <= file->size && length <= file->size - offset) {
        *data = file->bytes + offset;
        *size = (size_t)length;
    } else {
        file->flat.broken = true;
    }
    return !file->flat.broken;
}

static IndexList index_list(FlatTable table, int id, int width) {
    const FlatVector vector = flat_vector(table, id, (size_t)width);
    if (vector.count > INT_MAX) table.buffer->broken = true;
    return (IndexList){vector.data, table.buffer->broken ? 0 : (int)vector.count, width};
}

// `lowest` is -1 where a tensor may be absent.
static bool read_tensor_list(const FileSubgraph *subgraph, FlatTable table, int id, int lowest,
                             const int32_t **tensors, int *count) {
    const IndexList list = index_list(table, id, WORD);
    *tensors = list.data;
    *count = list.count;
    for (int i = 0; i < list.count; i++)
        if ((*tensors)[i] < lowest || (*tensors)[i] >= subgraph->view.tensor_count)
            return DAMAGED(subgraph->file, "it refers to tensor %d, of %d", (*tensors)[i],
                           subgraph->view.tensor_count);
    return true;
}

static bool read_code(ModelFile *file, FlatTable operator_table, NodeView *node) {
    const uint32_t index = (uint32_t)flat_unsigned(operator_table, OPERATOR_CODE, WORD, 0);
    if (index >= file->operator_codes.count)
        return DAMAGED(file, "it refers to operator code %u, of %u", index, file->operator_codes.count);
    const FlatTable code = flat_element(file->operator_codes, index);
    // Old files have only the one-byte code; new ones cap that at 127.
    const int64_t narrow = flat_signed(code, CODE_NARROW, 1, 0), wide = flat_signed(code, CODE_WIDE, WORD, 0);
    node->builtin_code = (int)MAX(narrow, wide);
    node->version = (int)flat_signed(code, CODE_VERSION, WORD, 1);
    if (node->builtin_code != BUILTIN_CUSTOM) return true;
    node->custom_name = flat_string(code, CODE_CUSTOM_NAME);
    return node->custom_name || DAMAGED(file, "a custom operator has no name");
}

static bool read_options_union(FlatTable table, int type_id, int first_type, NodeView *node) {
    const int type = (int)flat_unsigned(table, type_id, 1, 0);
    node->options = type ? flat_table(table, type_id + 1).data : NULL;
    node->table_type = node->options ? first_type + type : 0;
    return node->options;
}

static bool view_node(const SubgraphView *view, int index, NodeView *node, Error *error) {
    const FileSubgraph *subgraph = view->context;
    ModelFile *file = subgraph->file;
    const FlatTable table = flat_element(subgraph->operators, (uint32_t)index);
    *node = (NodeView){0};
    if (!read_options_union(table, OPERATOR_OPTIONS_2_TYPE, SECOND_UNION, node))
        read_options_union(table, OPERATOR_OPTIONS_TYPE, 0, node);
    const bool read =
        read_code(file, table, node) &&
        read_tensor_list(subgraph, table, OPERATOR_INPUTS, -1, &node->inputs, &node->input_count) &&
        read_tensor_list(subgraph, table, OPERATOR_OUTPUTS, -1, &node->outputs, &node->output_count) &&
        read_tensor_list(subgraph, table, OPERATOR_INTERMEDIATES, -1, &node->intermediates,
                         &node->intermediate_count) &&
        read_bytes(file, table, OPERATOR_CUSTOM_OPTIONS, OPERATOR_CUSTOM_OFFSET, &node->custom_options,
                   &node->custom_options_size);
    return file_is_sound(file, error) && read;
}

static const void *view_table_field(const SubgraphView *view, const NodeView *node, int id, int size,
                                    int *count) {
    const FileSubgraph *subgraph = view->context;
    const FlatTable options = {&subgraph->file->flat, node->options};
    if (!count) return flat_field(options, id, (size_t)size);
    const IndexList list = index_list(options, id, size);
    *count = list.count;
    return list.data;
}

static bool read_shape(ModelFile *file, FlatTable tensor, Shape *shape, Error *error) {
    const IndexList list = index_list(tensor, TENSOR_SHAPE, WORD);
    if (list.count > MAX_RANK) return FAIL(error, "a tensor has rank %d, above %d", list.count, MAX_RANK);
    const int32_t *extents = list.data;
    for (int axis = 0; axis < list.count; axis++) {
        if (extents[axis] < 0) return DAMAGED(file, "a tensor has a dimension of %d", extents[axis]);
        shape->dim[axis] = extents[axis];
    }
    shape->rank = list.count;
    return true;
}

static bool read_quantisation(ModelFile *file, FlatTable table, TensorView *tensor, Error *error) {
    const uint64_t details = flat_unsigned(table, QUANT_DETAILS_TYPE, 1, 0);
    if (details == DETAILS_BLOCKWISE) {
        const FlatTable blocks = flat_table(table, QUANT_DETAILS);
        // A shape, which may span rows, overrides the size.
        if (!flat_vector(blocks, BLOCKWISE_SHAPE, WORD).count)
            tensor->block_size = (int)flat_signed(blocks, BLOCKWISE_SIZE, WORD, 0);
        tensor->block_zero_points = (int)flat_signed(blocks, BLOCKWISE_ZERO_POINTS, WORD, 0);
        tensor->block_scales = (int)flat_signed(blocks, BLOCKWISE_SCALES, WORD, 0);
    }
    if (details)
        return tensor->block_size > 0 ||
               FAIL(error, "the quantisation of tensor '%s' is not supported", tensor->name);
    const IndexList scales = index_list(table, QUANT_SCALES, sizeof(float));
    const IndexList zero_points = index_list(table, QUANT_ZERO_POINTS, sizeof(int64_t));
    if (!scales.count) return true;
    if (zero_points.count != scales.count && zero_points.count != 1)
        return DAMAGED(file, "tensor '%s' has %d scales and %d zero points", tensor->name, scales.count,
                       zero_points.count);
    tensor->scales = scales.data;
    tensor->scale_count = scales.count;
    tensor->zero_points = zero_points.data;
    tensor->zero_point_count = zero_points.count;
    tensor->zero_point_width = zero_points.width;
    tensor->quantised_axis = (int)flat_signed(table, QUANT_AXIS, WORD, 0);
    return true;
}

// A union of tables that hold a vector of 4-, 2- or 1-byte indices.
static IndexList sparse_indices(FlatTable level, int type_id) {
    const uint64_t type = flat_unsigned(level, type_id, 1, 0);
    return type >= 1 && type <= 3 ? index_list(flat_table(level, type_id + 1), 0, 8 >> type) : (IndexList){0};
}

static bool read_sparsity(ModelFile *file, FlatTable table, SparsityView *sparsity) {
    if (!table.data) return true;
    const FlatVector levels = flat_vector(table, SPARSITY_LEVELS, WORD);
    if (!levels.count || levels.count > MAX_SPARSE_LEVELS)
        return DAMAGED(file, "a sparse tensor has %u levels", levels.count);
    sparsity->levels = (int)levels.count;
    sparsity->traversal_order = index_list(table, SPARSITY_ORDER, WORD);
    sparsity->block_map = index_list(table, SPARSITY_BLOCK_MAP, WORD);
    for (uint32_t i = 0; i < levels.count; i++) {
        const FlatTable level = flat_element(levels, i);
        sparsity->level[i].compressed = flat_unsigned(level, LEVEL_FORMAT, 1, 0);
        sparsity->level[i].dense_size = (int32_t)flat_signed(level, LEVEL_DENSE_SIZE, WORD, 0);
        sparsity->level[i].segments = sparse_indices(level, LEVEL_SEGMENTS_TYPE);
        sparsity->level[i].indices = sparse_indices(level, LEVEL_INDICES_TYPE);
    }
    return true;
}

static bool is_empty(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!shape->dim[axis]) return true;
    return false;
}

static bool read_values(ModelFile *file, FlatTable table, bool computed, TensorView *tensor, Error *error) {
    if (flat_unsigned(table, TENSOR_EXTERNAL_BUFFER, WORD, 0))
        return FAIL(error, "the values of tensor '%s' are in another file", tensor->name);
    const uint32_t buffer = (uint32_t)flat_unsigned(table, TENSOR_BUFFER, WORD, 0);
    if (buffer && buffer >= file->buffers.count)
        return DAMAGED(file, "it refers to buffer %u, of %u", buffer, file->buffers.count);
    if (buffer && !read_bytes(file, flat_element(file->buffers, buffer), BUFFER_DATA, BUFFER_OFFSET,
                              &tensor->data, &tensor->bytes))
        return false;
    // A constant without elements has no bytes to show for it.
    tensor->is_constant = tensor->bytes || (!computed && !tensor->is_variable && is_empty(&tensor->shape));
    if (!tensor->bytes) tensor->data = tensor->is_constant ? file->bytes : NULL;
    return true;
}

static const char *name_of(FlatTable table, int id) {
    const char *name = flat_string(table, id);
    return name ? name : "";
}

static bool view_tensor(const SubgraphView *view, int index, TensorView *tensor, Error *error) {
    const FileSubgraph *subgraph = view->context;
    ModelFile *file = subgraph->file;
    const FlatTable table = flat_element(subgraph->tensors, (uint32_t)index);
    const int type_code = (int)flat_unsigned(table, TENSOR_TYPE, 1, 0);
    *tensor = (TensorView){.name = name_of(table, TENSOR_NAME),
                           .type = type_of_code(type_code),
                           .type_code = type_code,
                           .is_variable = flat_unsigned(table, TENSOR_IS_VARIABLE, 1, 0)};
    const bool read = table.data && read_shape(file, table, &tensor->shape, error) &&
                      read_values(file, table, subgraph->computed[index], tensor, error) &&
                      read_quantisation(file, flat_table(table, TENSOR_QUANTISATION), tensor, error) &&
                      read_sparsity(file, flat_table(table, TENSOR_SPARSITY), &tensor->sparsity);
    return file_is_sound(file, error) && read;
}

static void mark_computed(FileSubgraph *subgraph, const int32_t *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (tensors[i] >= 0) subgraph->computed[tensors[i]] = true;
}

// Reads everything once. Damage stays recorded in the file; what we merely cannot describe is declined later.
static void survey(FileSubgraph *subgraph, FlatTable table) {
    Ports *ports = &subgraph->view.ports;
    if (!read_tensor_list(subgraph, table, SUBGRAPH_INPUTS, 0, &ports->inputs, &ports->input_count) ||
        !read_tensor_list(subgraph, table, SUBGRAPH_OUTPUTS, 0, &ports->outputs, &ports->output_count))
        return;
    mark_computed(subgraph, ports->inputs, ports->input_count);
    for (int i = 0; i < subgraph->view.node_count; i++) {
        NodeView node;
        if (!view_node(&subgraph->view, i, &node, NULL)) return;
        mark_computed(subgraph, node.outputs, node.output_count);
    }
    for (int i = 0; i < subgraph->view.tensor_count; i++) {
        TensorView tensor;
        view_tensor(&subgraph->view, i, &tensor, NULL);
    }
}

static const SubgraphView *view_subgraph(const SubgraphView *view, int index, Error *error) {
    const FileSubgraph *caller = view->context, *callee = file_subgraph(caller->file, (uint32_t)index, error);
    return callee ? &callee->view : NULL;
}

FileSubgraph *file_subgraph(ModelFile *file, uint32_t index, Error *error) {
    if (index >= file->subgraphs.count) {
        error_set(error, "the model is damaged: it has no subgraph %u", index);
        return NULL;
    }
    if (file->opened[index]) return file->opened[index];
    const FlatTable table = flat_element(file->subgraphs, index);
    const IndexList tensors = index_list(table, SUBGRAPH_TENSORS, WORD);
    const IndexList operators = index_list(table, SUBGRAPH_OPERATORS, WORD);
    if (operators.count > MAX_NODES || tensors.count > MAX_TENSORS) {
        error_set(error, "subgraph %u has %d nodes and %d tensors; the limits are %d and %d", index,
                  operators.count, tensors.count, MAX_NODES, MAX_TENSORS);
        return NULL;
    }
    FileSubgraph *subgraph = ARENA_NEW(&file->arena, FileSubgraph, 1);
    bool *computed = ARENA_NEW(&file->arena, bool, (size_t)tensors.count);
    if (!subgraph || !computed) {
        error_out_of_memory(error);
        return NULL;
    }
    *subgraph = (FileSubgraph){
        .view = {.context = subgraph,
                 .tensor_count = tensors.count,
                 .node_count = operators.count,
                 .open_subgraph = view_subgraph,
                 .open_nodes = view_subgraph,
                 .node = view_node,
                 .tensor = view_tensor,
                 .table_field = view_table_field},
        .file = file,
        .tensors = {&file->flat, tensors.data, (uint32_t)tensors.count},
        .operators = {&file->flat, operators.data, (uint32_t)operators.count},
        .computed = computed,
    };
    survey(subgraph, table);
    return file->opened[index] = file_is_sound(file, error) ? subgraph : NULL;
}

FileSignature file_signature(const ModelFile *file, uint32_t index) {
    const FlatTable table = flat_element(file->signatures, index);
    return (FileSignature){.name = name_of(table, SIGNATURE_KEY),
                           .subgraph = (uint32_t)flat_unsigned(table, SIGNATURE_SUBGRAPH, WORD, 0),
                           .inputs = flat_vector(table, SIGNATURE_INPUTS, WORD),
                           .outputs = flat_vector(table, SIGNATURE_OUTPUTS, WORD)};
}

FilePort file_port(const FileSubgraph *subgraph, int32_t tensor, FlatVector names, int repeat) {
    TensorView view;
    const bool described = view_tensor(&subgraph->view, tensor, &view, NULL);
    FilePort port = {.name = view.name, .type = described ? view.type : TYPE_NONE, .shape = view.shape};
    if (view.scale_count == 1) {
        port.scale = view.scales[0];
        memcpy(&port.zero_point, view.zero_points, sizeof port.zero_point); // its low half
    }
    const FlatTable table = flat_element(subgraph->tensors, (uint32_t)tensor);
    const IndexList declared = index_list(table, TENSOR_SHAPE_SIGNATURE, WORD);
    for (int axis = 0; axis < MIN(declared.count, port.shape.rank); axis++)
        if (((const int32_t *)declared.data)[axis] < 0) port.dynamic_axes |= 1U << axis;
    for (uint32_t i = 0; i < names.count && repeat >= 0; i++) {
        const FlatTable entry = flat_element(names, i);
        if (flat_signed(entry, PORT_TENSOR, WORD, 0) != tensor) continue;
        port.name = name_of(entry, PORT_NAME);
        repeat--;
    }
    return port;
}
