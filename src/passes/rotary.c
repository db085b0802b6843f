// Rotary position embedding, which turns the two halves a and b of each head. It is spelled in two ways:
//
//     x * cos + concatenate(-b, a) * sin
//     concatenate(a * cos - b * sin, b * cos + a * sin)
//
// Each half of the result is followed back on its own, through whatever only moves or negates elements. Then
// both spellings are a sum of two products, and the transposes and slices before them are mere strides.
#include "base/maths.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <string.h>

enum { LONGEST_TRACE = 8, SHORTEST_HALF = 4 };

// The elements of a tensor that go into one half of the result. The box has the result's axes.
typedef struct {
    Tensor *tensor;
    StridedCopy box;
    bool negated;
} Part;

typedef struct {
    Part factors[2];
    bool negated;
} Term;

static bool is_along_rows(const Part *part) {
    return part->box.stride[part->box.rank - 1] == 1;
}

// From an elementwise node's result to one of its inputs. A broadcast is a copy with strides of 0.
static bool enter_operand(Part *part, Tensor *input) {
    const Shape *shape = &part->tensor->shape;
    part->tensor = input;
    const Shape given = shape_with_rank(&part->tensor->shape, shape->rank);
    StridedCopy broadcast = dense_box(&given);
    for (int d = 0; d < shape->rank; d++) {
        broadcast.extent[d] = shape->dim[d];
        if (given.dim[d] == 1) broadcast.stride[d] = 0;
    }
    return trace_back(&part->box, &broadcast);
}

// Fails unless the part lies in one of the inputs, at the same columns of each row.
static bool enter_concatenation(Part *part) {
    const Node *node = part->tensor->writer;
    const int64_t rows = shape_span(&part->tensor->shape, 0, node->axis);
    const int64_t width = tensor_count(part->tensor) / rows;
    StridedCopy *box = &part->box;
    int64_t column = box->offset % width, columns = 0;
    for (int i = 0; column >= 0 && i < node->input_count; i++) {
        part->tensor = node->inputs[i];
        columns = tensor_count(part->tensor) / rows;
        column -= columns;
    }
    column += columns;
    box->offset = box->offset / width * columns + column;
    for (int d = 0; d < box->rank - 1; d++) {
        if (box->extent[d] > 1 && box->stride[d] % width) return false;
        box->stride[d] = box->stride[d] / width * columns;
    }
    return column + box->extent[box->rank - 1] <= columns;
}

static bool step_back(Part *part) {
    const Node *node = part->tensor->writer;
    if (!node || !is_float(node) || node_clamps(node) || node_reads_variable(node)) return false;
    if (node->op == OP_CONCAT) return enter_concatenation(part);
    if (node->op == OP_VIEW || node->op == OP_COPY) {
        part->tensor = node->inputs[0];
        return node->op == OP_VIEW || trace_back(&part->box, &node->copy);
    }
    double factor = 1;
    part->tensor = computes(node, FN_NEG) ? node->inputs[0] : scaled_operand(node, &factor);
    part->negated = !part->negated;
    return computes(node, FN_NEG) || factor == -1;
}

// As far back as its elements are the same but for their sign, and stay adjacent.
static Part origin(Part part) {
    Part next = part;
    for (int i = 0; i < LONGEST_TRACE && step_back(&next) && is_along_rows(&next); i++) part = next;
    return part;
}

// The origins of the two operands of the part's writer, which have signs of their own.
static bool split(Part part, Part operands[2]) {
    const Node *node = part.tensor->writer;
    if (!node) return false;
    for (int i = 0; i < 2; i++) {
        operands[i] = (Part){part.tensor, part.box, false};
        if (!enter_operand(&operands[i], node->inputs[i]) || !is_along_rows(&operands[i])) return false;
        operands[i] = origin(operands[i]);
    }
    return true;
}

// Reads one half of the node's result as a sum of two products.
static bool read_half(const Node *node, int half, Term products[2]) {
    Tensor *result = node->outputs[0];
    Part sum = {result, dense_box(&result->shape), false}, terms[2];
    sum.box.offset = half * (sum.box.extent[sum.box.rank - 1] /= 2);
    sum = origin(sum);
    const bool subtracts = computes(sum.tensor->writer, FN_SUB);
    if (!subtracts && !computes(sum.tensor->writer, FN_ADD)) return false;
    if (sum.negated || (sum.tensor != result && !tensor_is_private(sum.tensor)) || !split(sum, terms))
        return false;
    terms[1].negated ^= subtracts;
    for (int i = 0; i < 2; i++) {
        Part *factors = products[i].factors;
        if (!computes(privately_written_by(terms[i].tensor, OP_ELEMENTWISE), FN_MUL) ||
            !split(terms[i], factors))
            return false;
        products[i].negated = terms[i].negated ^ factors[0].negated ^ factors[1].negated;
    }
    return true;
}

// Whether they differ at most in where they start.
static bool are_parallel(const Part *a, const Part *b) {
    for (int d = 0; d < a->box.rank; d++)
        if (a->box.extent[d] > 1 && a->box.stride[d] != b->box.stride[d]) return false;
    return a->tensor == b->tensor;
}

static bool are_same(const Part *a, const Part *b) {
    return are_parallel(a, b) && a->box.offset == b->box.offset;
}

// Whether the products are a cos - b sin and b cos + a sin, when the bits of `order` say which of them come
// swapped. Gives each half of x, cos and sin.
static bool is_rotation(Term products[2][2], int order, const Part *operands[3][2]) {
    const Part *crossed[2];
    for (int half = 0; half < 2; half++, order >>= 3) {
        const Term *straight = &products[half][order & 1], *across = &products[half][~order & 1];
        if (straight->negated || across->negated != (half == 0)) return false;
        operands[0][half] = &straight->factors[order >> 1 & 1];
        operands[1][half] = &straight->factors[~order >> 1 & 1];
        crossed[half] = &across->factors[order >> 2 & 1];
        operands[2][half] = &across->factors[~order >> 2 & 1];
    }
    for (int i = 0; i < 3; i++)
        if (!are_parallel(operands[i][0], operands[i][1])) return false;
    return are_same(crossed[0], operands[0][1]) && are_same(crossed[1], operands[0][0]);
}

static void rewrite_as_rotary(Rewriter *rewriter, Node *node, const Part *operands[3][2]) {
    Tensor *inputs[3];
    Node draft = draft_node(node, OP_ROTARY, inputs, COUNT_OF(inputs));
    draft.name = "ROTARY";
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        HalvedRows *rows = &draft.rotary.operands[i];
        inputs[i] = operands[i][0]->tensor;
        *rows = (HalvedRows){.halves = {operands[i][0]->box.offset, operands[i][1]->box.offset}};
        memcpy(rows->stride, operands[i][0]->box.stride, sizeof rows->stride);
    }
    rewrite(rewriter, node, draft);
}

void recognise_rotary(Rewriter *rewriter, Node *node) {
    const int columns = tensor_columns(node->outputs[0]);
    if ((node->op != OP_CONCAT && !computes(node, FN_ADD)) || columns % 2 || columns < 2 * SHORTEST_HALF)
        return;
    Term products[2][2];
    const Part *operands[3][2];
    if (!read_half(node, 0, products[0]) || !read_half(node, 1, products[1])) return;
    for (int order = 0; order < 1 << 6; order++)
        if (is_rotation(products, order, operands)) {
            rewrite_as_rotary(rewriter, node, operands);
            return;
        }
}
