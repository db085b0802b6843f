// A chain is a list of links, each one call of a map kernel. A patch goes through all of them a piece at a
// time, and between links the piece rests in a buffer that stays in the first-level cache.
#include "backends/cpu/chain.h"

#include "backends/cpu/elements.h"
#include "backends/lookup.h"

#include <string.h>

enum { LONG_RUN = 256 }; // elements
enum { NARROW = 32 };    // shorter rows are not worth taking one at a time

// Where a link finds an operand. Strides are in bytes.
typedef struct {
    const Tensor *tensor; // NULL for what the link before has made
    int64_t pitch, step;
    const Walk *runs; // set if `pitch` holds only within runs of rows: where each run starts, as operand 0
} Source;

typedef struct {
    MapKernel kernel;
    Params params;
    int input_count;
    Source in[2];
    int64_t to_size;
} Link;

struct Chain {
    const ElementKernels *kernels;
    int count;
    int64_t from_size;
    int piece;            // the elements that fit a buffer
    bool in_pieces;       // it may need buffers, between links or for an operand
    bool spreads_columns; // an operand has one value for each row
    int64_t run;          // every operand has one pitch within runs of so many rows; 0 if it has throughout
    // If the whole result is a few vectors:
    ShortLink *short_links;
    int short_count, short_length;
    Link links[];
};

static Tensor *operand_of(const Tensor *result, const Node *node, int index) {
    return node->inputs[index] == result ? NULL : node->inputs[index];
}

Tensor *chain_operand(const Tensor *result, const Node *node) {
    Tensor *first = operand_of(result, node, 0);
    return first || node->input_count == 1 ? first : operand_of(result, node, 1);
}

OperandKind chain_operand_kind(const Tensor *result, const Node *node) {
    const Tensor *operand = chain_operand(result, node);
    if (!operand) return OPERAND_NONE;
    if (tensor_count(operand) == 1) return OPERAND_SCALAR;
    if (tensor_columns(operand) != tensor_columns(result) ||
        tensor_count(node->outputs[0]) != tensor_count(result))
        return OPERAND_OTHER;
    if (tensor_rows(operand) == 1) return OPERAND_COLUMNS;
    return tensor_count(operand) == tensor_count(result) ? OPERAND_FULL : OPERAND_OTHER;
}

// Whether the node works on stored integers: they have no scale, or it only picks the larger or smaller.
static bool is_plain(const Node *node) {
    const Tensor *out = node->outputs[0];
    if (out->type == TYPE_F32 || has_bounds(node)) return false;
    bool picks = node->function == FN_MIN || node->function == FN_MAX, scaled = has_real_values(out);
    for (int i = 0; i < node->input_count; i++) {
        picks &= same_quantisation(node->inputs[i], out);
        scaled |= has_real_values(node->inputs[i]);
    }
    return picks || !scaled;
}

static MapKernel find_kernel(const ElementKernels *kernels, const Node *node) {
    const Type from = node->inputs[0]->type, to = node->outputs[0]->type;
    const Function function = node->function;
    if (function >= FN_EQUAL) return kernels->map[without_greater(function)][from];
    if (function == FN_CAST && to != TYPE_F32) return kernels->cast[from][to];
    if (function == FN_CONVERT || function == FN_CAST)
        return from == TYPE_F32 && to == TYPE_F32 ? kernels->map[FN_CLAMP][to] : kernels->convert[from][to];
    if (from != to) return NULL;
    if (is_plain(node)) return kernels->plain[function][to];
    return !is_byte_arithmetic(function, to) || node_scaling(node).whole ? kernels->map[function][to] : NULL;
}

bool chain_supports(const ElementKernels *kernels, const Node *node) {
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    const bool has_kernel = find_kernel(kernels, node) != NULL;
    bool reals = has_real_values(out);
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i]->type != x->type) return false;
        reals &= has_real_values(node->inputs[i]);
    }
    if (node->function == FN_CAST) return has_kernel && (out->type == TYPE_F32 || !has_bounds(node));
    if (reals)
        return has_kernel || (node->input_count == 1 && type_is_8_bit(x->type) && type_is_8_bit(out->type));
    return has_kernel && node->function != FN_CONVERT && !has_bounds(node) &&
           (is_plain(node) || out->type == TYPE_BOOL);
}

bool chain_continues(const Tensor *result, const Node *node) {
    const Tensor *out = node->outputs[0];
    return node->op == OP_ELEMENTWISE && tensor_count(out) == tensor_count(result) &&
           tensor_columns(out) == tensor_columns(result);
}

bool chain_accepts(const Tensor *result, const Node *node) {
    return chain_continues(result, node) && type_size(node->outputs[0]->type) == type_size(result->type);
}

// Lays `tensor` against the rows of `out`, to which it is broadcast.
static bool add_source(Planner *planner, Chain *chain, Source *source, Tensor *tensor, const Tensor *out) {
    const int64_t size = (int64_t)type_size(tensor->type);
    Walk runs = walk_point();
    int64_t stride = tensor->pitch * size;
    for (int depth = 2; depth <= out->shape.rank; depth++) {
        const int32_t extent =
            depth <= tensor->shape.rank ? tensor->shape.dim[tensor->shape.rank - depth] : 1;
        walk_extend(&runs, out->shape.dim[out->shape.rank - depth],
                    (int64_t[WALK_OPERANDS]){extent > 1 ? stride : 0});
        stride *= extent;
    }
    *source = (Source){.tensor = tensor, .pitch = walk_length(&runs) > 1 ? walk_step(&runs, 0) : 0};
    const bool one_column =
        tensor_columns(out) == 1 && (source->pitch || tensor_count(tensor) == tensor_count(out));
    source->step = tensor_columns(tensor) > 1 || one_column ? size : 0;
    if (runs.rank > 1) {
        Walk *kept = PLANNER_NEW(planner, Walk, 1);
        if (!kept) return false;
        *kept = runs;
        source->runs = kept;
        chain->run =
            chain->run ? MIN(chain->run, walk_length(kept)) : walk_length(kept); // which divides the other
    }
    chain->spreads_columns |= source->pitch && !source->step;
    chain->in_pieces |= tensor_count(tensor) > 1 && tensor_count(tensor) != tensor_count(out);
    return planner_keep(planner, tensor);
}

static Link *add_link(Chain *chain, MapKernel kernel, int input_count, const Node *last) {
    Link *link = &chain->links[chain->count++];
    if (last->inputs[0]->type == TYPE_I64) chain->piece = CHAIN_PIECE / 2;
    *link = (Link){.kernel = kernel,
                   .params = node_params(last),
                   .input_count = input_count,
                   .to_size = (int64_t)type_size(last->outputs[0]->type)};
    return link;
}

// Adds the links for the first of the nodes, or for as many as make one table. Returns how many, 0 on
// failure.
static int add_nodes(Planner *planner, Chain *chain, const Tensor *result, Node *const *nodes, int count) {
    const ElementKernels *kernels = chain->kernels;
    const Node *node = nodes[0];
    const Tensor *out = node->outputs[0];
    Tensor *x = node->inputs[node->input_count == 2 && node->inputs[0]->constant];
    const bool tables = (!result || x == result) && tensor_count(x) == tensor_count(out);
    const int length = tables ? table_length(x, nodes, count) : 0;
    if (length > 1 || (length == 1 && !is_plain(node))) {
        Link *link = add_link(chain, kernels->look_up, 1, nodes[length - 1]);
        uint8_t *table = PLANNER_NEW(planner, uint8_t, 256);
        if (!table) return 0;
        table_fill(x, nodes, length, table);
        link->params.table = table;
        return result || add_source(planner, chain, &link->in[0], x, out) ? length : 0;
    }
    Link *link = add_link(chain, find_kernel(kernels, node), node->input_count, node);
    const int swap = without_greater(node->function) != node->function;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != result &&
            !add_source(planner, chain, &link->in[i ^ swap], node->inputs[i], out))
            return 0;
    const bool clamps_itself = node->input_count == 2 || node->function <= FN_CLAMP ||
                               node->function == FN_CAST || out->type != TYPE_F32;
    if (!clamps_itself && has_bounds(node)) add_link(chain, kernels->map[FN_CLAMP][TYPE_F32], 1, node);
    return 1;
}

static bool is_flat(const Tensor *tensor, const Tensor *out) {
    const int64_t count = tensor_count(tensor);
    return tensor->type == TYPE_F32 &&
           (count == 1 || (count == tensor_count(out) &&
                           (tensor->pitch == tensor_columns(tensor) || count == tensor_columns(tensor))));
}

static bool is_short(const Planner *planner, Node *const *nodes, int count) {
    const Tensor *out = nodes[count - 1]->outputs[0];
    const int most = planner_tuning(planner)->vectors.short_chain_vectors * product_kernels(planner)->lanes;
    if (tensor_count(out) > most || !is_flat(out, out)) return false;
    for (int n = 0; n < count; n++) {
        const Function function = nodes[n]->function;
        if (function > FN_PRELU || function == FN_SIN || function == FN_COS) return false;
        for (int i = 0; i < nodes[n]->input_count; i++)
            if (!is_flat(nodes[n]->inputs[i], out)) return false;
    }
    return true;
}

static bool add_short_links(Planner *planner, Chain *chain, const Tensor *result, Node *const *nodes,
                            int count) {
    chain->short_links = PLANNER_NEW(planner, ShortLink, count);
    chain->short_count = count;
    chain->short_length = (int)tensor_count(nodes[0]->outputs[0]);
    for (int n = 0; chain->short_links && n < count; result = nodes[n++]->outputs[0]) {
        const Node *node = nodes[n];
        ShortLink *link = &chain->short_links[n];
        *link = (ShortLink){node->function, node->alpha, node->low, node->high, .clamps = has_bounds(node)};
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] != result) link->in[i].values = &node->inputs[i]->data;
            link->in[i].is_scalar = tensor_count(node->inputs[i]) == 1;
        }
    }
    return chain->short_links;
}

bool chain_is_short(const Chain *chain) {
    return chain->short_links;
}

void chain_apply_short(const Chain *chain, void *data) {
    chain->kernels->short_chain(chain->short_links, chain->short_count, chain->short_length,
                                chain->from_size ? data : NULL, data);
}

Chain *chain_build(Planner *planner, const Tensor *result, Node *const *nodes, int count) {
    Chain *chain = planner_alloc(planner, 1, sizeof(Chain) + 2 * (size_t)count * sizeof(Link));
    if (!chain) return NULL;
    chain->kernels = element_kernels(planner);
    chain->piece = CHAIN_PIECE;
    chain->from_size = result ? (int64_t)type_size(result->type) : 0;
    if (is_short(planner, nodes, count) && !add_short_links(planner, chain, result, nodes, count))
        return NULL;
    for (int done = 0; done < count;) {
        const int added = add_nodes(planner, chain, result, nodes + done, count - done);
        if (!added) return NULL;
        done += added;
        result = nodes[done - 1]->outputs[0];
    }
    chain->in_pieces |= chain->count > 1;
    return chain;
}

// Writes out a broadcast operand's values for a piece, one for each element.
static MapInput spread(const Chain *chain, const Source *source, const Patch *piece, char *to) {
    const int64_t size = (int64_t)type_size(source->tensor->type), pitch = piece->columns * size;
    const char *data = (const char *)source->tensor->data + piece->first_column * source->step;
    void (*const move)(const MatrixMove *matrix) = source->step ? chain->kernels->copy : chain->kernels->fill;
    MatrixMove matrix = {
        piece->rows, piece->columns, (int)size, data + piece->first_row * source->pitch, source->pitch,
        to,          pitch};
    if (source->runs) {
        const int64_t run = walk_length(source->runs);
        Cursor at = walk_seek(source->runs, piece->first_row / run);
        for (int64_t row = 0, skip = piece->first_row % run; row < piece->rows;
             row += matrix.rows, skip = 0) {
            matrix.rows = MIN(run - skip, piece->rows - row);
            matrix.from = data + at.offset[0] + skip * source->pitch;
            matrix.to = to + row * pitch;
            move(&matrix);
            walk_next(source->runs, &at);
        }
    } else {
        // One row for all is quicker doubled again and again than written each time.
        matrix.rows = source->pitch ? piece->rows : 1;
        move(&matrix);
        for (int64_t done = matrix.rows; done < piece->rows; done *= 2)
            memcpy(to + done * pitch, to, (size_t)(MIN(done, piece->rows - done) * pitch));
    }
    return (MapInput){to, pitch, size};
}

// An operand is spread over `buffer` if no pitch describes it, or if that makes one long row of many short
// ones.
static MapInput source_input(const Chain *chain, const Source *source, const Patch *piece, void *buffer) {
    const int64_t run = source->runs ? walk_length(source->runs) : 0,
                  row = run ? piece->first_row % run : piece->first_row;
    const bool narrow = piece->columns < NARROW && piece->rows >= NARROW && piece->pitch == piece->columns;
    if ((run && row + piece->rows > run) || (source->pitch && !source->step && narrow))
        return spread(chain, source, piece, buffer);
    const int64_t start = run ? walk_seek(source->runs, piece->first_row / run).offset[0] : 0;
    const char *data = source->tensor->data;
    return (MapInput){data + start + row * source->pitch + piece->first_column * source->step, source->pitch,
                      source->step};
}

// The piece's pitch is in elements, which are the same size on entry and exit unless there is no entry.
static void apply_piece(const Chain *chain, const Patch *piece, Buffers *buffers) {
    MapInput current = {piece->data, piece->pitch * chain->from_size, chain->from_size};
    int buffer = 0;
    for (int i = 0; i < chain->count; i++) {
        const Link *link = &chain->links[i];
        const bool last = i == chain->count - 1;
        buffer ^= link->to_size != current.step; // only elements of one size can be replaced in place
        Map map = {.rows = piece->rows,
                   .columns = piece->columns,
                   .to = last ? piece->data : (void *)buffers->between_links[buffer],
                   .to_pitch = (last ? piece->pitch : piece->columns) * link->to_size};
        for (int k = 0; k < link->input_count; k++)
            map.in[k] = link->in[k].tensor
                            ? source_input(chain, &link->in[k], piece, buffers->spread_operands[k])
                            : current;
        link->kernel(&map, &link->params);
        current = (MapInput){map.to, map.to_pitch, link->to_size};
    }
}

void chain_apply(const Chain *chain, const Patch *patch, Buffers *buffers) {
    if (chain->short_links && patch->rows * patch->columns == chain->short_length &&
        (patch->rows == 1 || patch->pitch == patch->columns)) {
        chain_apply_short(chain, patch->data);
        return;
    }
    if (!chain->in_pieces || patch->rows * patch->columns <= chain->piece) {
        apply_piece(chain, patch, buffers);
        return;
    }
    // Pieces end where runs of some length do, so that no operand has to be spread. Then a single link has
    // no use for the buffers, nor for pieces that fit them.
    const int64_t run = chain->run * patch->columns >= LONG_RUN ? chain->run : 0;
    const bool unbuffered =
        chain->count == 1 && run == chain->run && !(chain->spreads_columns && patch->columns < NARROW);
    const int width = unbuffered ? patch->columns : MIN(patch->columns, chain->piece);
    const int64_t height = unbuffered ? patch->rows : chain->piece / width,
                  size = chain->links[chain->count - 1].to_size;
    Patch piece = *patch;
    for (int64_t row = 0; row < patch->rows; row += piece.rows) {
        piece.first_row = patch->first_row + row;
        piece.rows = MIN(height, patch->rows - row);
        if (run) piece.rows = MIN(piece.rows, run - piece.first_row % run);
        for (int column = 0; column < patch->columns; column += piece.columns) {
            piece.first_column = patch->first_column + column;
            piece.columns = MIN(width, patch->columns - column);
            piece.data = (char *)patch->data + (row * patch->pitch + column) * size;
            apply_piece(chain, &piece, buffers);
        }
    }
}
