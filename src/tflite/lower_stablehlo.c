// The StableHLO operators that the host runs. They all work on the stored numbers, whatever those stand for.
#include "base/maths.h"
#include "graph/shape/common.h"
#include "tflite/import.h"
#include "tflite/lower.h"

#include <string.h>

bool lower_bit_and(Operation *operation) {
    Node *node = emit_with_scale(operation, 0);
    if (node && node->outputs[0]->type == TYPE_BOOL) node->function = FN_AND;
    return node;
}

// The host does not run the subgraph that combines two values: it goes by the name of its one operator.
static bool read_combiner(const Operation *operation, Reduction *reduction) {
    static const struct {
        const char *name;
        Reduction reduction;
    } COMBINERS[] =
        {
            {"ADD", REDUCE_SUM},     {"MUL", REDUCE_PRODUCT}, {"MULTIPLY", REDUCE_PRODUCT},
            {"MAXIMUM", REDUCE_MAX}, {"MINIMUM", REDUCE_MIN},
        },
      LOGICAL[] = {
          {"AND", REDUCE_MIN}, {"LOGICAL_AND", REDUCE_MIN}, {"OR", REDUCE_MAX}, {"LOGICAL_OR", REDUCE_MAX}};
    static const char PREFIX[] = "STABLEHLO_";
    const SubgraphView *body =
        operation->subgraph->open_nodes(operation->subgraph, operation->settings->body, operation->error);
    if (!body) return false;
    *reduction = REDUCE_LAST;
    if (body->node_count == 0 && operation->row->op == OP_SCATTER_BLOCKS) return true;
    if (body->node_count != 1)
        return FAIL(operation->error, "it combines values by %d operators, not one", body->node_count);
    NodeView node;
    if (!body->node(body, 0, &node, operation->error)) return false;
    const char *name = operator_name(&node);
    if (!strncmp(name, PREFIX, sizeof PREFIX - 1)) name += sizeof PREFIX - 1;
    const Type type = operation->outputs[0]->type;
    for (int i = 0; i < COUNT_OF(COMBINERS) && type != TYPE_BOOL; i++)
        if (!strcmp(name, COMBINERS[i].name)) *reduction = COMBINERS[i].reduction;
    for (int i = 0; i < COUNT_OF(LOGICAL) && type == TYPE_BOOL; i++)
        if (!strcmp(name, LOGICAL[i].name)) *reduction = LOGICAL[i].reduction;
    return (*reduction != REDUCE_LAST && type != TYPE_F16 && type != TYPE_U64 && type != TYPE_C64) ||
           FAIL(operation->error, "it combines %s values by %s", type_name(type), operator_name(&node));
}

bool lower_scatter(Operation *operation) {
    Tensor **inputs = operation->inputs, *updates = inputs[1]; // as data, they come before the indices
    inputs[1] = inputs[2];
    inputs[2] = updates;
    Reduction reduction;
    Node *node = read_combiner(operation, &reduction) ? emit(operation) : NULL;
    if (node) node->reduction = reduction;
    return node;
}

static bool has_entry(const Shape *list, int32_t least, int32_t most) {
    for (int i = 0; i < list->rank; i++)
        if (list->dim[i] >= least && list->dim[i] <= most) return true;
    return false;
}

// Padding that neither crops nor opens gaps is the common kind, which every backend has.
static Op padding_op(const Settings *settings) {
    const bool crops = has_entry(&settings->low, INT32_MIN, -1) || has_entry(&settings->high, INT32_MIN, -1);
    return crops || has_entry(&settings->gaps, 1, INT32_MAX) ? OP_SPREAD : OP_PAD;
}

bool lower_general_pad(Operation *operation) {
    Node *node = emit(operation);
    if (node) node->op = padding_op(operation->settings);
    return node;
}

bool lower_reduce_window(Operation *operation) {
    Settings *settings = operation->settings;
    Reduction reduction;
    if (!read_combiner(operation, &reduction)) return false;
    // The options give the distance between elements, which is one more than the gap.
    for (int i = 0; i < settings->gaps.rank; i++) settings->gaps.dim[i] = MAX(settings->gaps.dim[i], 0) - 1;
    const Op op = padding_op(settings);
    if (op == OP_SPREAD || has_entry(&settings->low, 1, INT32_MAX) ||
        has_entry(&settings->high, 1, INT32_MAX)) {
        const Node *pad = emit_step(operation, op, shape_spread, operation->inputs, 2, operation->inputs[0]);
        if (!pad) return false;
        operation->inputs[0] = pad->outputs[0];
    }
    Node *node = emit(operation);
    if (node) node->reduction = reduction;
    return node;
}

// REDUCE_WINDOW, the forerunner of that, has no padding. Its window's sizes, strides and dilations are
// constants.
bool lower_plain_window(Operation *operation) {
    enum { ADD = 1, MUL, MINIMUM, MAXIMUM, ALL, ANY };
    static const Reduction REDUCTIONS[] = {
        [ADD] = REDUCE_SUM,     [MUL] = REDUCE_PRODUCT, [MINIMUM] = REDUCE_MIN,
        [MAXIMUM] = REDUCE_MAX, [ALL] = REDUCE_MIN,     [ANY] = REDUCE_MAX};
    Settings *settings = operation->settings;
    const Type type = operation->outputs[0]->type;
    if (settings->reducer < ADD || settings->reducer > ANY ||
        (settings->reducer >= ALL) != (type == TYPE_BOOL))
        return FAIL(operation->error, "its function does not suit %s", type_name(type));
    Shape *const lists[] = {&settings->list, &settings->box_stride, &settings->box_dilation};
    for (int i = 0; i < COUNT_OF(lists); i++) {
        Dims dims;
        if (!read_dims(operation->inputs[2 + i], &dims, operation->error) ||
            !dims_to_shape(&dims, lists[i], operation->error))
            return false;
    }
    Node *node = emit(operation);
    if (node) node->reduction = REDUCTIONS[settings->reducer];
    return node;
}

// The shape of the bits is the one that the model stores for them.
bool lower_random_bits(Operation *operation) {
    enum { DEFAULT = 1, PHILOX, THREEFRY };
    const int algorithm = operation->settings->algorithm;
    if (algorithm < DEFAULT || algorithm > THREEFRY)
        return FAIL(operation->error, "its algorithm is unknown");
    const uint32_t state = PLAIN(TYPE_U64);
    Node *node = expect_form(operation, operation->inputs[0], state, "is no state") ? emit(operation) : NULL;
    if (node)
        node->random = (RandomBits){algorithm == THREEFRY ? RANDOM_THREEFRY : RANDOM_PHILOX,
                                    operation->outputs[1]->shape};
    return node;
}
