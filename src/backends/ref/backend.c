// CpuRef: plain loops for every operation. It is the oracle for the other backends, folds constants, and runs
// what they decline.
#include "backends/backend.h"
#include "backends/ref/kernels.h"
#include "backends/scalar.h"
#include "base/system.h"

static const struct {
    const char *name;
    RefKernel *run;
    RefScratch *scratch;
} KERNELS[OP_COUNT] = {
    [OP_VIEW] = {"view", ref_view, NULL},
    [OP_COPY] = {"copy", ref_copy, NULL},
    [OP_CONCAT] = {"concat", ref_concat, NULL},
    [OP_PAD] = {"pad", ref_pad, NULL},
    [OP_ELEMENTWISE] = {"elementwise", ref_elementwise, ref_elementwise_scratch},
    [OP_NIBBLES] = {"nibbles", ref_nibbles, NULL},
    [OP_CONV] = {"convolution", ref_convolution, ref_convolution_scratch},
    [OP_DEPTHWISE] = {"convolution", ref_convolution, ref_convolution_scratch},
    [OP_TRANSPOSE_CONV] = {"convolution", ref_convolution, ref_convolution_scratch},
    [OP_CONV_3D] = {"convolution", ref_convolution, ref_convolution_scratch},
    [OP_FULLY_CONNECTED] = {"product", ref_product, ref_product_scratch},
    [OP_MATMUL] = {"product", ref_product, ref_product_scratch},
    [OP_ATTENTION] = {"attention", ref_attention, ref_attention_scratch},
    [OP_ROTARY] = {"rotary", ref_rotary, NULL},
    [OP_POOL] = {"pool", ref_pool, NULL},
    [OP_PADDED_POOL] = {"pool", ref_pool, NULL},
    [OP_REDUCE] = {"reduce", ref_reduce, NULL},
    [OP_CUMSUM] = {"cumsum", ref_cumsum, NULL},
    [OP_RESIZE] = {"resize", ref_resize, ref_resize_scratch},
    [OP_SOFTMAX] = {"softmax", ref_softmax, ref_row_scratch},
    [OP_LOG_SOFTMAX] = {"log-softmax", ref_log_softmax, ref_row_scratch},
    [OP_NORMALISE] = {"normalise", ref_normalise, ref_row_scratch},
    [OP_GROUP_NORM] = {"group-norm", ref_group_norm, ref_group_norm_scratch},
    [OP_LOCAL_NORM] = {"local-norm", ref_local_norm, ref_row_scratch},
    [OP_LSTM] = {"lstm", ref_lstm, ref_lstm_scratch},
    [OP_ASSIGN] = {"assign", ref_assign, NULL},
    [OP_GATHER] = {"gather", ref_gather, NULL},
    [OP_GATHER_ND] = {"gather-nd", ref_gather_nd, NULL},
    [OP_SCATTER_ND] = {"scatter-nd", ref_scatter_nd, NULL},
    [OP_DYNAMIC_SLICE] = {"dynamic-slice", ref_dynamic_slice, NULL},
    [OP_UPDATE_SLICE] = {"update-slice", ref_update_slice, NULL},
    [OP_DYNAMIC_REVERSE] = {"dynamic-reverse", ref_dynamic_reverse, NULL},
    [OP_ARG] = {"arg", ref_arg, NULL},
    [OP_TOP_K] = {"top-k", ref_top_k, ref_top_k_scratch},
    [OP_ONE_HOT] = {"one-hot", ref_one_hot, NULL},
    [OP_RANGE] = {"range", ref_range, NULL},
    [OP_SHAPE] = {"shape", ref_shape, NULL},
    [OP_BROADCAST_ARGS] = {"broadcast-args", ref_broadcast_args, NULL},
    [OP_DETECT] = {"detect", ref_detect, ref_detect_scratch},
    [OP_SUPPRESS] = {"suppress", ref_suppress, ref_suppress_scratch},
    [OP_ARG_POOL] = {"arg-pool", ref_arg_pool, NULL},
    [OP_UNPOOL] = {"unpool", ref_unpool, NULL},
    [OP_COL2IM] = {"col2im", ref_col2im, NULL},
    [OP_REDUCE_WINDOW] = {"reduce-window", ref_reduce_window, NULL},
    [OP_SPREAD] = {"spread", ref_spread, NULL},
    [OP_GATHER_BLOCKS] = {"gather-blocks", ref_gather_blocks, NULL},
    [OP_SCATTER_BLOCKS] = {"scatter-blocks", ref_scatter_blocks, NULL},
    [OP_SPARSE_TO_DENSE] = {"sparse-to-dense", ref_sparse_to_dense, NULL},
    [OP_SEGMENT] = {"segment", ref_segment, ref_segment_scratch},
    [OP_WHERE] = {"where", ref_where, NULL},
    [OP_UNIQUE] = {"unique", ref_unique, ref_unique_scratch},
    [OP_REVERSE_RUNS] = {"reverse-runs", ref_reverse_runs, ref_reverse_runs_scratch},
    [OP_SET_DIAGONAL] = {"set-diagonal", ref_set_diagonal, NULL},
    [OP_BITCAST] = {"bitcast", ref_view, NULL},
    [OP_RANDOM_BITS] = {"random-bits", ref_random_bits, NULL},
    [OP_FFT] = {"fft", ref_fft, ref_fft_scratch},
    [OP_COMPLEX_PART] = {"complex-part", ref_complex_part, NULL},
    [OP_RNN] = {"rnn", ref_rnn, ref_rnn_scratch},
    [OP_SVDF] = {"svdf", ref_svdf, ref_svdf_scratch},
};

// The importer has checked the types of each operator.
static bool supports(const void *device, const Node *node, Error *reason) {
    (void)device;
    return KERNELS[node->op].run || FAIL(reason, "no reference kernel");
}

static bool run_step(const Step *step, const Run *run) {
    const Node *node = step->nodes[0];
    const Call call = {node,        node_input(node, 0), node->outputs[0],
                       step->state, run->shared_scratch, run->error};
    return KERNELS[node->op].run(&call);
}

// Whether the kernel copies its first input and then changes a part of the copy.
static bool updates_in_place(const Node *node) {
    if (node->op != OP_SCATTER_BLOCKS && node->op != OP_UPDATE_SLICE && node->op != OP_SET_DIAGONAL)
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] == node->inputs[0]) return false;
    return true;
}

static bool run_scalar_step(const Step *step, const Run *run) {
    (void)run;
    ref_scalar_arithmetic(step->nodes[0]);
    return true;
}

static bool gather_and_drop(const Step *step, const Run *run) {
    const bool done = run_step(step, run);
    const Constant *table = step->nodes[0]->inputs[0]->constant;
    drop_pages((void *)table->stored, (size_t)(table->count * type_bits(table->stored_type) / 8));
    const Quantisation *quant = &table->stored_quant;
    if (quant->block)
        drop_pages((void *)quant->block_scales, (size_t)(table->count / quant->block) * sizeof(uint16_t));
    return done;
}

// Rows that have been looked up would stay resident, with their neighbours, until a language model held its
// whole embedding a second time beside the packed output head. So the table's pages are given back after each
// lookup, if it lies in a file, and the rest of the run takes far longer for each row than a page fault does.
static bool drops_table(const Planner *planner, const Node *node) {
    enum { LEAST_MULTIPLY_ADDS = 64 << 20 }; // for each row
    return gathers_as_stored(node) &&
           planner->totals.multiply_adds >= (double)tensor_count(node->inputs[1]) * LEAST_MULTIPLY_ADDS &&
           find_mapping(node->inputs[0]->constant->stored).is_read_only_file;
}

static bool build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    for (int i = gathers_as_stored(node) ? 1 : 0; i < node->input_count; i++)
        if (!planner_keep(planner, node->inputs[i])) return false;
    Tables tables;
    if (node->op == OP_FFT && !ref_fft_tables(node, planner->arena, &tables))
        return OUT_OF_MEMORY(planner->error);
    if (node->op == OP_FFT || (node->op == OP_ELEMENTWISE && ref_elementwise_tables(node, &tables)) ||
        (node->op == OP_LOG_SOFTMAX && ref_log_softmax_tables(node, &tables))) {
        step->state = ARENA_NEW(planner->arena, Tables, 1);
        if (!step->state) return OUT_OF_MEMORY(planner->error);
        *(Tables *)step->state = tables;
    }
    step->kernel = KERNELS[node->op].name;
    step->run = node->op == OP_ELEMENTWISE && is_scalar_arithmetic(node) ? run_scalar_step : run_step;
    if (drops_table(planner, node)) step->run = gather_and_drop;
    if (updates_in_place(node)) step->overwrites = node->inputs[0];
    step->shared_scratch = KERNELS[node->op].scratch ? KERNELS[node->op].scratch(node) : 0;
    return true;
}

const Backend CPU_REF = {.name = "CpuRef", .supports = supports, .build = build};
