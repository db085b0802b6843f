// Works back from the outputs, to find the tensors of which only the live positions are needed. Those are
// "short". What they are computed from stays whole, and is cropped.
#include "base/maths.h"
#include "passes/positions.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <stdlib.h>
#include <string.h>

enum { SHORTEST_SEQUENCE = 20, MOST_GATES = 128 };

typedef struct {
    int64_t unit; // if it is short; else ALL_POSITIONS
    bool is_read;
    bool is_costly; // too much so to be computed twice, as a gate is
} Facts;

typedef struct {
    Rewriter *rewriter;
    int32_t length;
    Facts *facts; // by tensor id
} Proof;

static Facts *facts_of(const Proof *proof, const Tensor *tensor) {
    return &proof->facts[tensor->id];
}

static int64_t output_unit(const Proof *proof, const Node *node) {
    return node->outputs[0] ? facts_of(proof, node->outputs[0])->unit : ALL_POSITIONS;
}

static void find_costly(const Proof *proof) {
    static const bool IS_CHEAP[OP_COUNT] = {
        [OP_VIEW] = true,        [OP_COPY] = true,    [OP_CONCAT] = true, [OP_PAD] = true,
        [OP_ELEMENTWISE] = true, [OP_REDUCE] = true,  [OP_GATHER] = true, [OP_GATHER_ND] = true,
        [OP_NORMALISE] = true,   [OP_ONE_HOT] = true, [OP_CUMSUM] = true, [OP_RANGE] = true};
    FOR_EACH_NODE (node, proof->rewriter->graph) {
        bool is_costly = !IS_CHEAP[node->op];
        for (int i = 0; i < node->input_count; i++)
            is_costly |= node->inputs[i] && facts_of(proof, node->inputs[i])->is_costly;
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i]) facts_of(proof, node->outputs[i])->is_costly = is_costly;
    }
}

// ---- Where a sequence ends: in a sum under the mask, or in its first position

// What makes the node's result zero in places, if that is cheap to know. Otherwise it has no tensor.
static Gate find_zeroing(const Proof *proof, const Node *node) {
    for (int i = 0; i < 2; i++) {
        float other = 1;
        if (computes(node, FN_MUL) && !facts_of(proof, node->inputs[i])->is_costly)
            return (Gate){.kind = GATE_WEIGHTS, .tensor = node->inputs[i]};
        if (node->function == FN_SELECT && !node_clamps(node) && read_scalar(node->inputs[1 + i], &other) &&
            other == 0)
            return (Gate){.kind = i ? GATE_IF_TRUE : GATE_IF_FALSE, .tensor = node->inputs[0]};
    }
    return (Gate){0};
}

// The unit of a sum's input, and its gate, if the positions that are summed have one.
static int64_t pooled_unit(const Proof *proof, const Node *sum, Gate *gate) {
    const Tensor *x = sum->inputs[0];
    const Node *zeroing = written_by(x, OP_ELEMENTWISE);
    if (sum->reduction != REDUCE_SUM || !zeroing || !is_float(sum)) return ALL_POSITIONS;
    *gate = find_zeroing(proof, zeroing);
    for (int d = 0; gate->tensor && d < x->shape.rank; d++) {
        const int64_t unit = shape_span(&x->shape, d + 1, x->shape.rank);
        if (!(sum->axes >> d & 1) || x->shape.dim[d] != proof->length || !tensor_count(x)) continue;
        gate->unit = input_unit(zeroing, gate->tensor != zeroing->inputs[0], proof->length, unit);
        if (gate->unit > 0) return unit;
    }
    return ALL_POSITIONS;
}

// The unit of an input whose live positions are enough for the node; else ALL_POSITIONS.
static int64_t needed_unit(const Proof *proof, const Node *node, int input) {
    if (!node->inputs[input]) return ALL_POSITIONS;
    if (output_unit(proof, node)) return input_unit(node, input, proof->length, output_unit(proof, node));
    if (!facts_of(proof, node->inputs[input])->is_costly) return ALL_POSITIONS;
    if (node->op == OP_REDUCE) return pooled_unit(proof, node, &(Gate){0});
    return node->op == OP_COPY ? first_position_unit(node, proof->length) : ALL_POSITIONS;
}

// ---- The proof

static bool keeps_positions_apart(const Proof *proof, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (needed_unit(proof, node, i) == MIXED_POSITIONS) return false;
    // A bias could hide the live keys as deeply as the mask hides the others.
    return node->op != OP_ATTENTION || (node_input(node, 3) && !node_input(node, 4));
}

// Only floats become short: arithmetic on integers can fail, and still must if that happens in the padding.
static void note_reader(const Proof *proof, const Tensor *tensor, int64_t unit) {
    Facts *facts = facts_of(proof, tensor);
    const bool may_be_short =
        tensor->type == TYPE_F32 && !tensor->is_output && tensor->writer && tensor->writer->output_count == 1;
    facts->unit = may_be_short && (!facts->is_read || facts->unit == unit) ? unit : ALL_POSITIONS;
    facts->is_read = true;
}

// Going backwards meets all of a tensor's readers before its writer.
static void find_short(const Proof *proof) {
    for (const Node *node = proof->rewriter->graph->last; node; node = node->previous) {
        if (output_unit(proof, node) && !keeps_positions_apart(proof, node))
            facts_of(proof, node->outputs[0])->unit = ALL_POSITIONS;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) note_reader(proof, node->inputs[i], needed_unit(proof, node, i));
    }
}

static bool same_gate(const Gate *a, const Gate *b) {
    if (a->kind != b->kind || a->tensor != b->tensor || a->unit != b->unit) return false;
    return !a->attention || (shape_equal(&a->attention->batch, &b->attention->batch) &&
                             !memcmp(&a->attention->mask, &b->attention->mask, sizeof(MatrixLayout)));
}

static bool add_gate(const Proof *proof, LiveRows *live, Gate gate) {
    for (int i = 0; i < live->gate_count; i++)
        if (same_gate(&live->gates[i], &gate)) return true;
    if (facts_of(proof, gate.tensor)->is_costly || live->gate_count == MOST_GATES) return false;
    live->gates[live->gate_count++] = gate;
    return true;
}

// Fails unless the short tensors go all the way back to cheap ones, and an attention is among them.
static bool find_gates(const Proof *proof, LiveRows *live) {
    bool attends = false;
    FOR_EACH_NODE (node, proof->rewriter->graph) {
        for (int i = 0; i < node->input_count; i++) {
            Tensor *input = node->inputs[i];
            if (needed_unit(proof, node, i) && !facts_of(proof, input)->unit && !input->constant &&
                (input->type == TYPE_F32 || facts_of(proof, input)->is_costly) &&
                !add_gate(proof, live, (Gate){.kind = GATE_ENTRY, .tensor = input}))
                return false;
        }
        Gate gate = {0};
        if (node->op == OP_ATTENTION && output_unit(proof, node)) {
            gate = (Gate){GATE_KEYS, node->inputs[3], .attention = &node->attention};
            attends = true;
        } else if (node->op == OP_REDUCE && !output_unit(proof, node) && needed_unit(proof, node, 0)) {
            pooled_unit(proof, node, &gate);
        }
        if (gate.tensor && !add_gate(proof, live, gate)) return false;
    }
    return attends;
}

// ---- The two graphs that are made of it

// The nodes that a gate points into stay in the arena.
static bool keep_only_gates(Graph *graph, const LiveRows *live) {
    Tensor **outputs = ARENA_NEW(&graph->arena, Tensor *, (size_t)live->gate_count);
    if (!outputs) return false;
    for (int i = 0; i < graph->output_count; i++) graph->outputs[i]->is_output = false;
    for (int i = 0; i < live->gate_count; i++) (outputs[i] = live->gates[i].tensor)->is_output = true;
    graph->outputs = outputs;
    graph->output_count = live->gate_count;
    graph_remove_dead_nodes(graph);
    return true;
}

static bool crop_input(const Proof *proof, Node *node, int input, int64_t unit, int32_t rows) {
    Tensor *whole = node->inputs[input];
    const int64_t sequence = proof->length * unit;
    const Shape shape = shortened_shape(whole, proof->length, unit, rows);
    Node draft = draft_node(node, OP_COPY, &whole, 1);
    draft.name = "SLICE";
    draft.copy = (StridedCopy){2, 0, {tensor_count(whole) / sequence, rows * unit}, {sequence, 1}};
    Tensor *cropped = add_result(proof->rewriter, node, draft, &shape);
    if (cropped) node_set_input(node, input, cropped);
    return cropped;
}

// `units` has room for those of the node's inputs, which must all be found before any changes.
static bool shorten_node(const Proof *proof, Node *node, int64_t *units, int32_t rows) {
    for (int i = 0; i < node->input_count; i++) units[i] = needed_unit(proof, node, i);
    for (int i = 0; i < node->input_count; i++) {
        if (!units[i]) continue;
        if (!facts_of(proof, node->inputs[i])->unit && !crop_input(proof, node, i, units[i], rows))
            return false;
        shorten_input(node, i, proof->length, units[i], rows);
    }
    if (output_unit(proof, node)) shorten_output(node, proof->length, output_unit(proof, node), rows);
    return true;
}

// Backwards, so that a node's tensors still have their whole shapes when its turn comes.
static bool shorten(const Proof *proof, int32_t rows) {
    const Graph *graph = proof->rewriter->graph;
    int most_inputs = 1;
    FOR_EACH_NODE (node, graph) most_inputs = MAX(most_inputs, node->input_count);
    int64_t *units = calloc((size_t)most_inputs, sizeof *units);
    bool done = units;
    for (Node *node = graph->last, *previous = NULL; done && node; node = previous) {
        previous = node->previous; // and not one of its crops
        done = shorten_node(proof, node, units, rows);
    }
    free(units);
    return done;
}

static bool has_variables(const Graph *graph) {
    FOR_EACH_NODE (node, graph)
        if (node_reads_variable(node)) return true;
    return false;
}

// The first attention whose mask comes with the run gives the length, and sets off the whole sweep.
void find_live_rows(Rewriter *rewriter, Node *node) {
    Graph *graph = rewriter->graph;
    LiveRows *live = rewriter->live;
    if (!live || live->gates || node->op != OP_ATTENTION || !node_input(node, 3) ||
        node->inputs[3]->constant || node->attention.queries != node->attention.keys ||
        node->attention.keys < SHORTEST_SEQUENCE)
        return;
    const Proof proof = {rewriter, node->attention.keys, calloc((size_t)graph->tensor_count, sizeof(Facts))};
    live->gates = ARENA_NEW(&graph->arena, Gate, MOST_GATES);
    bool done = proof.facts && live->gates;
    if (done && !has_variables(graph)) {
        graph_remove_dead_nodes(graph);
        find_costly(&proof);
        find_short(&proof);
        if (find_gates(&proof, live)) live->length = proof.length;
    }
    if (live->length && live->only_gates) done = keep_only_gates(graph, live);
    if (live->length && live->rows) done = shorten(&proof, live->rows);
    free(proof.facts);
    rewriter->out_of_memory |= !done;
}
