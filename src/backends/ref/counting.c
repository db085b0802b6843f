// Arithmetic on single integers, without the set-up that pays for itself over a tensor.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

static int64_t compute(Function function, int64_t a, int64_t b) {
    switch (function) {
    case FN_ADD: return (int64_t)(WRAPPING(a) + WRAPPING(b));
    case FN_SUB: return (int64_t)(WRAPPING(a) - WRAPPING(b));
    case FN_MUL: return (int64_t)(WRAPPING(a) * WRAPPING(b));
    case FN_AND: return a && b;
    case FN_OR: return a || b;
    case FN_EQUAL: return a == b;
    case FN_NOT_EQUAL: return a != b;
    case FN_LESS: return a < b;
    case FN_LESS_EQUAL: return a <= b;
    case FN_GREATER: return a > b;
    default: return a >= b;
    }
}

void ref_scalar_arithmetic(const Node *node) {
    set_integer(node->outputs[0], 0,
                compute(node->function, integer_at(node->inputs[0], 0), integer_at(node->inputs[1], 0)));
}
