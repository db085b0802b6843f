// Stacks of matrix products, in any layout. A right-hand side that is not one constant matrix is packed a
// panel at a time, just before use.
#include "backends/cpu/product/conv.h"
#include "backends/cpu/product/product.h"

#include <string.h>

typedef struct {
    const Node *node;
    Product product; // the node's, or the same as one tall matrix
    Conv conv;
    Schedule schedule;
    int64_t gathered, panel; // offsets in the thread's scratch
    const int32_t *output_rows;
} Matmul;

static inline void gather(const Product *product, const char *from, int64_t rows, char *to, size_t size) {
    for (int64_t k = 0; k < product->k; k++)
        for (int64_t row = 0; row < rows; row++)
            memcpy(to + (row * product->k + k) * size,
                   from + (row * product->a.row + k * product->a.column) * size, size);
}

static Operand left_operand(const Matmul *matmul, const Work *work) {
    const Product *product = &matmul->product;
    const Tensor *a = matmul->node->inputs[0];
    const size_t size = type_size(a->type);
    const int64_t first =
        matrix_offset(&product->batch, &product->a, work->image) + work->first_row * product->a.row;
    Band band = {
        .image_data = (const char *)a->data + first * size, .rows = work->rows, .staged = work->same_band};
    if (product->a.column != 1) { // the kernels need each row in one piece
        char *to = work->scratch + matmul->gathered;
        if (!work->same_band && size == sizeof(float))
            gather(product, band.image_data, work->rows, to, sizeof(float));
        else if (!work->same_band)
            gather(product, band.image_data, work->rows, to, size);
        band.image_data = to;
    }
    return conv_operand(&matmul->conv, band, work);
}

static void matmul_task(const void *state, const Work *work) {
    const Matmul *matmul = state;
    const Product *product = &matmul->product;
    const Linear *linear = &matmul->conv.linear;
    const Tensor *output = linear->post.output;
    const int64_t first =
        matrix_offset(&product->batch, &product->c, work->image) + work->first_row * product->c.row;
    const int64_t first_row = work->image * product->m + work->first_row;
    Operand operand = left_operand(matmul, work);
    for (int panel = work->first_panel; panel < work->last_panel; panel++) {
        if (!linear->packed) {
            operand.panel = work->scratch + matmul->panel;
            linear_pack(linear, matrix_offset(&product->batch, &product->b, work->image), panel,
                        work->scratch + matmul->panel);
        }
        char *to = (char *)output->data + (first + linear->panels[panel].column) * type_size(output->type);
        linear_apply(linear, &operand, panel, panel + 1,
                     &(Sink){.data = to, .rows = matmul->output_rows, .first_row = first_row});
    }
    linear_chain(linear, work->first_panel, work->last_panel, first_row, work->rows, work->buffers);
}

static bool matmul_run(const Step *step, const Run *run) {
    Matmul *matmul = step->state;
    schedule_run(&matmul->schedule, run, matmul_task, matmul);
    return true;
}

// Whether the matrices of the stack are `step` elements apart.
static bool is_evenly_stacked(const Shape *batch, const MatrixLayout *layout, int64_t step) {
    for (int d = batch->rank - 1; d >= 0; step *= batch->dim[d--])
        if (batch->dim[d] > 1 && layout->batch[d] != step) return false;
    return true;
}

static bool matmul_joins(const Planner *planner, const Step *step, const Node *next) {
    const Node *node = step->nodes[0];
    const Product *product = &node->product;
    return product->c.row == product->n && tensor_columns(node->outputs[0]) == product->n &&
           is_evenly_stacked(&product->batch, &product->c, (int64_t)product->m * product->n) &&
           product_joins_elementwise(planner, step, next);
}

static bool matmul_build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    if (product_is_degenerate(node)) return hand_to_reference(planner, step);
    Matmul *matmul = PLANNER_NEW(planner, Matmul, 1);
    if (!matmul) return false;
    *matmul = (Matmul){.node = node, .product = node->product};
    Product *product = &matmul->product;
    const bool one_right = is_evenly_stacked(&product->batch, &product->b, 0);
    if (one_right && shape_count(&product->batch) * product->m <= INT32_MAX &&
        is_evenly_stacked(&product->batch, &product->a, product->m * product->a.row) &&
        is_evenly_stacked(&product->batch, &product->c, product->m * product->c.row)) {
        product->m *= (int32_t)shape_count(&product->batch); // the stack is one tall matrix
        product->batch.rank = 0;
    }
    const Geometry geometry = {node->inputs[0],
                               product->a.column == 1 ? product->a.row : product->k,
                               shape_count(&product->batch),
                               product->m,
                               product->m,
                               1,
                               1,
                               product->k,
                               POINT_WINDOW,
                               POINT_WINDOW};
    const Filter filter =
        matrix_filter(node->inputs[1], product->n, product->k, product->b.column, product->b.row);
    if (!conv_init(planner, &matmul->conv, step_layer(product_kernels(planner), step), &geometry, &filter))
        return false;
    Linear *linear = &matmul->conv.linear;
    if (one_right && filter.tensor->constant && !linear_keep_weights(planner, linear)) return false;
    Workload work = conv_workload(planner, &matmul->conv);
    if (!linear->packed) {
        matmul->panel =
            reserve(&step->thread_scratch, panel_bytes(linear->kernel, &filter, linear->panels->columns));
        work.most_rows =
            MAX(work.most_rows, band_bytes(planner_machine(planner)) / (product->k * (int64_t)sizeof(float)));
        work.least_rows = planner_tuning(planner)->gemm.repacking_band_rows;
    }
    if (!schedule_init(planner, &matmul->schedule, &work)) return false;
    const int64_t rows = matmul->schedule.band_rows;
    if (product->a.column != 1)
        matmul->gathered =
            reserve(&step->thread_scratch, rows * product->k * (int64_t)type_size(node->inputs[0]->type));
    matmul->output_rows =
        row_offsets(planner, rows, product->c.row * (int64_t)type_size(node->outputs[0]->type));
    step->kernel = "batched gemm";
    step->run = matmul_run;
    step->state = matmul;
    return matmul->output_rows && conv_set_band(planner, &matmul->conv, rows, &step->thread_scratch);
}

const CpuOp CPU_MATMUL = {.supports = product_supports, .joins = matmul_joins, .build = matmul_build};
