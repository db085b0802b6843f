// Layer, RMS, group and instance norms, which arrive as six to a dozen small nodes:
//
//     (x - mean) / sqrt(variance + epsilon) * gain + shift
//     x / sqrt(mean square + epsilon) * gain + shift
//
// The search starts at the square root. It looks back for x, and ahead for the last node with such a formula.
//
// The reductions may read a transpose of x: PyTorch's group norm works with the channels first, and Keras's
// fused layer norm on columns, as a batch norm would. The new node reads x as it was before.
#include "base/maths.h"
#include "passes/formula.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

enum { BACK_TO_REDUCTION = 10, BACK_TO_X = 7, AHEAD = 48 };

// The power of the reciprocal root that the node computes, or 0.
static int root_power(const Node *node) {
    float exponent = 0;
    if (computes(node, FN_RSQRT)) return 1;
    if (computes(node, FN_SQRT)) return -1;
    if (!computes(node, FN_POW) || !read_scalar(node->inputs[1], &exponent)) return 0;
    return (exponent == -0.5f) - (exponent == 0.5f);
}

// The writer's first input that is computed and no smaller than the tensor, or NULL.
static Tensor *main_input(const Tensor *tensor) {
    const Node *node = tensor->writer;
    if (!node || (node->op != OP_ELEMENTWISE && node->op != OP_VIEW && node->op != OP_REDUCE)) return NULL;
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i]->constant && tensor_count(node->inputs[i]) >= tensor_count(tensor))
            return node->inputs[i];
    return NULL;
}

static const Node *reduction_before(const Tensor *tensor) {
    for (int back = 0; tensor && back < BACK_TO_REDUCTION && !written_by(tensor, OP_REDUCE); back++)
        tensor = main_input(tensor);
    return written_by(tensor, OP_REDUCE);
}

// The tensor's writer, if that is a copy that parts its neighbours.
static const Node *transposing_writer(const Tensor *tensor) {
    const Node *copy = written_by(tensor, OP_COPY);
    if (!copy) return NULL;
    const StridedCopy simple = copy_simplified(&copy->copy);
    return simple.rank && simple.stride[simple.rank - 1] != 1 ? copy : NULL;
}

// A norm that might be there.
typedef struct {
    Tensor *x;
    const Node *transpose; // between x and the reduction, or NULL
    Symbols symbols;
    Norm norm;
    double epsilon;
    Node *last;
    int reach;          // how far after the root that is
    bool is_transposed; // its result is, as well
    Tensor *gain, *shift;
} Match;

// Guesses the sizes from where one group lies in x. The formulas then prove them right or wrong.
static bool find_groups(const Node *reduction, Match *match) {
    const Shape *shape = &reduction->inputs[0]->shape;
    const int64_t count = tensor_count(match->x);
    StridedCopy group = {0}, inverse;
    for (int d = 0; d < shape->rank; d++)
        if (reduction->axes >> d & 1 && shape->dim[d] > 1)
            box_push(&group, shape->dim[d], shape_span(shape, d + 1, shape->rank));
    const StridedCopy *copy = match->transpose ? &match->transpose->copy : NULL;
    if (!group.rank || !count || count != shape_count(shape) || count > INT32_MAX ||
        (copy && (!copy_invert(copy, count, &inverse) || !trace_back_freely(&group, copy))))
        return false;

    int64_t pixels = 1, members = 1, channels = count;
    for (int d = 0; d < group.rank; d++) {
        *(group.stride[d] == 1 ? &members : &pixels) *= group.extent[d];
        if (group.stride[d] > 1) channels = MIN(channels, group.stride[d]);
    }
    if (pixels == 1) channels = members;
    if (channels % members || count % (pixels * channels)) return false;
    Symbols *symbols = &match->symbols;
    symbols->size[IMAGES] = count / (pixels * channels);
    symbols->size[PIXELS] = pixels;
    symbols->size[GROUPS] = channels / members;
    symbols->size[MEMBERS] = members;
    symbols->reduced = dense_places(symbols, EACH_ELEMENT);
    return !copy || trace_places(symbols, &symbols->reduced, &inverse);
}

static bool is_normalised(Match *match, Node *node, bool is_transposed) {
    const Symbols *symbols = &match->symbols;
    if (node->op != OP_ELEMENTWISE || tensor_count(node->outputs[0]) != tensor_count(match->x)) return false;
    Formula formula = formula_of(symbols, node->outputs[0],
                                 is_transposed ? symbols->reduced : dense_places(symbols, EACH_ELEMENT));
    const Term scaled = formula_take(&formula, (Term){.power = {[SYMBOL_X] = 1, [SYMBOL_INVERSE_ROOT] = 1}});
    if (!nearly(scaled.coefficient, 1)) return false;
    if (match->norm == NORM_LAYER) {
        const Term mean =
            formula_take(&formula, (Term){.power = {[SYMBOL_MEAN] = 1, [SYMBOL_INVERSE_ROOT] = 1}});
        if (!nearly(mean.coefficient, -1) || mean.vector != scaled.vector) return false;
    }
    const Term shift = formula_take(&formula, (Term){0});
    if (formula.count != 0 || shift.coefficient != (shift.vector ? 1 : 0)) return false;
    match->last = node;
    match->is_transposed = is_transposed;
    match->gain = scaled.vector;
    match->shift = shift.vector;
    return true;
}

// Directly, or through views and copies that nothing else reads.
static bool reads(const Node *node, const Tensor *tensor) {
    for (int i = 0; i < MIN(node->input_count, 2); i++) {
        const Tensor *input = node->inputs[i];
        while (privately_written_by(input, OP_VIEW) || privately_written_by(input, OP_COPY))
            input = input->writer->inputs[0];
        if (input == tensor) return true;
    }
    return false;
}

// A match is extended, by a gain or a shift, only if nothing else needs it as it is.
static void find_last_node(Match *match) {
    Node *node = match->symbols.root->writer->next;
    for (int ahead = 1; node && ahead <= AHEAD; ahead++, node = node->next) {
        if (match->last && !tensor_is_private(match->last->outputs[0])) break;
        if (match->last && !reads(node, match->last->outputs[0])) continue;
        if (is_normalised(match, node, false) || (match->transpose && is_normalised(match, node, true)))
            match->reach = ahead;
    }
}

static Node draft_norm(const Match *match, const Node *node, Tensor **inputs) {
    const int64_t *size = match->symbols.size;
    Node draft = draft_node(node, size[PIXELS] > 1 ? OP_GROUP_NORM : OP_NORMALISE, inputs, 3);
    if (draft.op == OP_GROUP_NORM)
        draft.name = size[MEMBERS] > 1 ? "GROUP_NORM" : "INSTANCE_NORM";
    else
        draft.name = match->norm == NORM_LAYER ? "LAYER_NORM" : "RMS_NORM";
    draft.norm = match->norm;
    draft.groups = (int)size[GROUPS];
    draft.alpha = (float)match->epsilon;
    return draft;
}

static Match try_candidate(const Rewriter *rewriter, const Node *root, const Node *reduction, Match match) {
    Symbols *symbols = &match.symbols;
    *symbols = (Symbols){.x = match.x, .root = root->outputs[0], .root_power = root_power(root)};
    if (!find_groups(reduction, &match)) return match;
    const bool is_broadcast = tensor_count(symbols->root) == tensor_count(match.x);
    symbols->in_root = is_broadcast ? symbols->reduced : dense_places(symbols, EACH_GROUP);
    const Formula spread = formula_of(symbols, root->inputs[0], symbols->in_root);
    if (!formula_is_spread(spread, &match.norm, &match.epsilon)) return match;
    const Node draft = draft_norm(&match, root, (Tensor *[]){match.x, NULL, NULL});
    if ((draft.op == OP_NORMALISE || match.norm == NORM_LAYER) && may_replace(rewriter, root, &draft))
        find_last_node(&match);
    return match;
}

// That of x, if the new node can tell the images and the channels from it.
static Shape shape_of_norm(const Match *match) {
    const int64_t *size = match->symbols.size;
    const int32_t images = (int32_t)size[IMAGES], pixels = (int32_t)size[PIXELS],
                  channels = (int32_t)(size[GROUPS] * size[MEMBERS]);
    const Shape *given = &match->x->shape;
    if (tensor_columns(match->x) == channels && (pixels == 1 || given->dim[0] == images)) return *given;
    return pixels == 1 ? (Shape){2, {images, channels}} : (Shape){3, {images, pixels, channels}};
}

// A transposed result is transposed again, which a later copy usually undoes.
static void rewrite_norm(Rewriter *rewriter, const Match *match) {
    const Shape shape = shape_of_norm(match), channels = {1, {shape.dim[shape.rank - 1]}};
    Tensor *inputs[] = {match->x, match->gain, match->shift};
    for (int i = 0; i < COUNT_OF(inputs); i++)
        if (inputs[i] && !(inputs[i] = add_view(rewriter, match->last, inputs[i], 0, i ? &channels : &shape)))
            return;
    const Node draft = draft_norm(match, match->last, inputs);
    if (!match->is_transposed) {
        rewrite_reshaped(rewriter, match->last, draft, &shape);
        return;
    }
    Tensor *result = add_result(rewriter, match->last, draft, &shape);
    Node copy = draft_node(match->transpose, OP_COPY, &result, 1);
    copy.copy = match->transpose->copy;
    if (result) rewrite(rewriter, match->last, copy);
}

// x is what the reduction reads, or what that was made from. The candidate whose match takes in the most
// wins, and of equals the earliest, since a layer norm is also an RMS norm of x - mean.
void recognise_norm(Rewriter *rewriter, Node *node) {
    const Node *reduction = root_power(node) ? reduction_before(node->inputs[0]) : NULL;
    if (!reduction || tensor_count(node->outputs[0]) < tensor_count(reduction->outputs[0])) return;
    Match best = {0}, candidate = {.x = reduction->inputs[0]};
    for (int back = 0; candidate.x && back < BACK_TO_X; back++) {
        const Match match = try_candidate(rewriter, node, reduction, candidate);
        if (match.last && match.reach >= best.reach) best = match;
        const Node *copy = candidate.transpose ? NULL : transposing_writer(candidate.x);
        if (copy) candidate.transpose = copy;
        candidate.x = copy ? copy->inputs[0] : main_input(candidate.x);
    }
    if (best.last) rewrite_norm(rewriter, &best);
}
