// Arg-max and arg-min. The kernel searches columns, so rows are first transposed, a few at a time. Long rows,
// and lines too few to fill a vector, run on CpuRef's loops.
#include "backends/cpu/elements.h"

enum { LINES = 64, LONGEST_ROW = 512 };

typedef struct {
    const Node *node;
    const ElementKernels *kernels;
    bool along_rows;
    int64_t groups, lines; // the lines of a group are neighbours
} Searcher;

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    const Type type = node->inputs[0]->type, index = node->outputs[0]->type;
    if (index != TYPE_I32 && index != TYPE_I64)
        return FAIL(reason, "no vector kernel for %s indices", type_name(index));
    return type == TYPE_F32 || type == TYPE_I8 || type == TYPE_U8 || type == TYPE_I16 ||
           FAIL(reason, "no vector kernel for %s", type_name(type));
}

// The last piece of a group may be searched along with some lines before it, but writes only its own.
static void search_piece(const Searcher *state, int64_t group, int64_t first, char *scratch) {
    const Node *node = state->node;
    const Tensor *x = node->inputs[0], *out = node->outputs[0];
    const int64_t size = (int64_t)type_size(x->type), end = MIN(first + LINES, state->lines),
                  start = MIN(first, end - FEWEST_SEARCHED);
    int32_t places[LINES];
    Search search = {end - start, x->shape.dim[node->axis], node->reduction == REDUCE_MAX, .places = places};
    if (state->along_rows) {
        const int64_t pitch = search.length * size;
        search.from = scratch;
        search.step = LINES * size;
        state->kernels->transpose(&(MatrixMove){search.length, search.count, (int)size,
                                                (const char *)x->data + start * pitch, pitch, scratch,
                                                search.step});
    } else {
        search.step = state->lines * size;
        search.from = (const char *)x->data + group * search.length * search.step + start * size;
    }
    state->kernels->search[x->type](&search);
    const int64_t origin = group * state->lines;
    if (out->type == TYPE_I64)
        for (int64_t i = first; i < end; i++) ((int64_t *)out->data)[origin + i] = places[i - start];
    else
        for (int64_t i = first; i < end; i++) ((int32_t *)out->data)[origin + i] = places[i - start];
}

static void run_search(const void *context, const Share *share) {
    const Searcher *state = context;
    const int64_t per_group = divide_up(state->lines, LINES);
    const Range pieces = share_of(share, state->groups * per_group);
    for (int64_t piece = pieces.first; piece < pieces.first + pieces.count; piece++)
        search_piece(state, piece / per_group, piece % per_group * LINES, share->scratch);
}

static bool build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    Tensor *x = node->inputs[0];
    const int64_t outer = shape_span(&x->shape, 0, node->axis), length = x->shape.dim[node->axis],
                  inner = shape_span(&x->shape, node->axis + 1, x->shape.rank);
    const bool along_rows = inner == 1;
    const Searcher searcher = {node, &row_kernels(planner, node->inputs[0])->elements, along_rows,
                               along_rows ? 1 : outer, along_rows ? outer : inner};
    if (searcher.lines < FEWEST_SEARCHED || (along_rows && length > LONGEST_ROW))
        return hand_to_reference(planner, step);
    Searcher *state = PLANNER_NEW(planner, Searcher, 1);
    if (!state || !planner_keep(planner, x)) return false;
    *state = searcher;
    step->kernel = "search";
    step->thread_scratch = along_rows ? (size_t)length * LINES * type_size(x->type) : 0;
    return step_share(planner, step, run_search, state, state->groups * divide_up(state->lines, LINES),
                      planner_tuning(planner)->element_cycles.search * (double)tensor_count(x));
}

const CpuOp CPU_ARG = {supports, NULL, NULL, build};
