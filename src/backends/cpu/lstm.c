// LSTM on floats, with float or 8-bit weights; ref/lstm.c gives the formulas. Only the product with the last
// output has to wait for its time step, so the input's is done beforehand, for the whole sequence at once.
// An integer LSTM is integer_lstm.c's, with packed weights for its products.
#include "backends/cpu/elements.h"
#include "backends/cpu/product/dynamic.h"
#include "backends/cpu/product/schedule.h"
#include "backends/integer_lstm.h"

#include <string.h>

enum { BAND = 96 }; // rows that meet a panel together

// One of the weight matrices. All have panels of the set's usual NR, so that threads can share them by cells.
typedef struct {
    const ProductKernels *kernels;
    const Microkernel *kernel;
    Filter filter;
    int length;           // as packed
    int64_t panel_bytes;  // of a whole one
    const char *packed;   // NULL if the matrix is absent
    bool accumulates;     // onto what its results hold; its bias is then zero
    float *bias, *scales; // for each column
} Matrix;

// Rows to multiply by a matrix. For 8-bit weights they are quantised, each on a grid of its own.
typedef struct {
    const char *data;
    const int32_t *offsets;
    int count;
    const float *scales; // NULL for floats
    const int32_t *zero_points;
} Factor;

// Rows of floats, `pitch` apart.
typedef struct {
    int64_t pitch;
    const int32_t *offsets; // in bytes
} Spacing;

typedef struct {
    const Node *node;
    const Kernels *kernels;
    Matrix input[GATES], recurrent[GATES], projection;
    const float *peepholes[GATES], *diagonals[GATES]; // a diagonal stands in for a recurrent matrix
    int rows, batches, cells, outputs;
    int step_stride, batch_stride; // in rows of x
    int gate_pitch, panels;        // of one gate
    int input_shares, step_shares;
    Spacing of_x, of_h, of_hidden, of_gates, of_step_gates, of_levels;
    int64_t hidden_at, levels_at, scales_at,
        zero_points_at; // in the shared scratch, which starts with the gates
} Sequence;

// What the shares of one pass have in common.
typedef struct {
    const Sequence *lstm;
    const Run *run;
    Factor factor;
    int time;
} Pass;

static bool supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    if (node->inputs[0]->type == TYPE_F32 && node->lstm.activation == FN_CLAMP && isinf(node->lstm.low))
        return FAIL(reason, "no vector kernel for an LSTM without an activation");
    for (int i = LSTM_INPUT_WEIGHTS; i < node->input_count; i++) {
        const Tensor *tensor = node->inputs[i];
        if (!tensor || i == LSTM_OUTPUT_STATE || i == LSTM_CELL_STATE) continue;
        if (!tensor->constant) return FAIL(reason, "weights that are not constant");
        if (tensor->quant.zero_point) return FAIL(reason, "weights with a zero point");
    }
    return true;
}

// ---- Running

// `matrix` stands for those of all the gates, which have one shape and so one micro-kernel.
static Factor make_factor(const Pass *pass, const Matrix *matrix, const float *values, const Spacing *spacing,
                          int count) {
    const Sequence *lstm = pass->lstm;
    if (!matrix->packed || matrix->kernel->a_format == FORMAT_REAL)
        return (Factor){.data = (const char *)values, .offsets = spacing->offsets, .count = count};
    char *scratch = pass->run->shared_scratch;
    const DynamicRows rows = {.rows = count,
                              .length = matrix->filter.length,
                              .from = values,
                              .from_pitch = spacing->pitch,
                              .to = scratch + lstm->levels_at,
                              .to_pitch = lstm->of_levels.pitch * (int64_t)sizeof(float),
                              .asymmetric = lstm->node->asymmetric_inputs,
                              .scales = (float *)(scratch + lstm->scales_at),
                              .zero_points = (int32_t *)(scratch + lstm->zero_points_at)};
    const OperandFormat format = operand_format(matrix->kernel, lstm->node->inputs[0]);
    quantise_rows(matrix->kernels, &format, &rows);
    return (Factor){rows.to, lstm->of_levels.offsets, count, rows.scales, rows.zero_points};
}

// Every other time step visits the weights backwards, and so starts with those that are still in the cache.
static int64_t zigzag(const Pass *pass, int64_t index, int64_t count) {
    return pass->time % 2 ? count - 1 - index : index;
}

// Points `gemm` at a panel of the matrix, and at its results in rows that start at `to`.
static void aim_at_panel(const Matrix *matrix, int64_t panel, float *to, Gemm *gemm) {
    const int64_t column = panel * matrix->kernels->nr;
    gemm->columns = (int)MIN(matrix->kernels->nr, matrix->filter.columns - column);
    gemm->weights = matrix->packed + panel * matrix->panel_bytes;
    gemm->bias = matrix->bias + column;
    gemm->epilogue.addend = matrix->accumulates ? to + column : NULL;
    gemm->c = (char *)(to + column);
    if (matrix->kernel->a_format == FORMAT_REAL) return;
    gemm->epilogue.multipliers = matrix->scales + column;
    gemm->epilogue.real_bias = gemm->bias;
    gemm->bias = PANEL_OF_ZEROS;
    gemm->epilogue.column_sums =
        column_sums(matrix->kernel, gemm->weights,
                    panel_bytes(matrix->kernel, &matrix->filter, gemm->columns), gemm->columns);
}

// Some panels of `to` become the factor times the matrix, plus either its bias or what was there.
static void multiply(const Pass *pass, const Matrix *matrix, Range panels, float *to, const Spacing *spacing,
                     int thread) {
    const Factor *factor = &pass->factor;
    if (!matrix->packed) return;
    Gemm gemm = {.segments = 1,
                 .length = matrix->length,
                 .a = factor->data,
                 .a_segments = PANEL_OF_ZEROS,
                 .epilogue = {.format = FORMAT_REAL,
                              .addend_pitch = spacing->pitch,
                              .row_scales = factor->scales,
                              .row_zero_points = factor->zero_points},
                 .scratch = thread_buffers(pass->run, thread)->gemm};
    const int64_t whole = MIN(panels.count, matrix->filter.columns / matrix->kernels->nr - panels.first);
    if (factor->count == 1 && matrix->kernel->gemv && whole > 0) {
        aim_at_panel(matrix, panels.first, to, &gemm);
        gemm.columns = (int)whole * matrix->kernels->nr;
        matrix->kernel->gemv(&gemm);
        panels = (Range){panels.first + whole, panels.count - whole};
    }
    for (int row = 0; row < factor->count; row += BAND) {
        gemm.rows = MIN(BAND, factor->count - row);
        gemm.a_rows = factor->offsets + row;
        gemm.c_rows = spacing->offsets + row;
        if (factor->scales) {
            gemm.epilogue.row_scales = factor->scales + row;
            gemm.epilogue.row_zero_points = factor->zero_points + row;
        }
        for (int64_t i = 0; i < panels.count; i++) {
            aim_at_panel(matrix, panels.first + zigzag(pass, i, panels.count), to, &gemm);
            if (matrix->accumulates) gemm.epilogue.addend += row * spacing->pitch;
            matrix->kernel->run(&gemm);
        }
    }
}

static float *gate_values(const Pass *pass, int64_t row, int64_t gate) {
    return (float *)pass->run->shared_scratch + (row * GATES + gate) * pass->lstm->gate_pitch;
}

static void multiply_inputs(const void *context, int index, int thread) {
    const Pass *pass = context;
    const Sequence *lstm = pass->lstm;
    const Range panels = share_of(&(Share){.index = index, .count = lstm->input_shares}, lstm->panels);
    for (int gate = 0; gate < GATES; gate++)
        multiply(pass, &lstm->input[gate], panels, gate_values(pass, 0, gate), &lstm->of_gates, thread);
}

static void normalise_gate(const Sequence *lstm, const Cells *cells, int gate, int first) {
    float *values = cells->gates[gate];
    if (!values) return;
    if (lstm->peepholes[gate])
        lstm->kernels->elements.add_product(values, lstm->peepholes[gate] + first, cells->state,
                                            cells->count);
    const Tensor *gain = node_input(lstm->node, LSTM_NORM_GAINS + gate);
    if (!gain) return;
    const Rows row = {.rows = 1, .columns = cells->count, .from = values, .to = values};
    lstm->kernels->elements.normalise(&row, NORM_LAYER, 1e-8F, gain->data,
                                      lstm->node->inputs[LSTM_BIASES + gate]->data);
}

static int64_t sequence_row(const Pass *pass, int64_t batch) {
    return (int64_t)pass->time * pass->lstm->step_stride + batch * pass->lstm->batch_stride;
}

static void update_cells(const Pass *pass, int64_t batch, int first, int count) {
    const Sequence *lstm = pass->lstm;
    Cells cells = {.lstm = &lstm->node->lstm,
                   .count = count,
                   .state = (float *)lstm->node->inputs[LSTM_CELL_STATE]->data + batch * lstm->cells + first,
                   .hidden =
                       (float *)(pass->run->shared_scratch + lstm->hidden_at) + batch * lstm->cells + first};
    const float *h = (const float *)lstm->node->inputs[LSTM_OUTPUT_STATE]->data + batch * lstm->outputs;
    for (int gate = 0; gate < GATES; gate++) {
        if (lstm->input[gate].packed)
            cells.gates[gate] = gate_values(pass, sequence_row(pass, batch), gate) + first;
        if (lstm->diagonals[gate])
            lstm->kernels->elements.add_product(cells.gates[gate], lstm->diagonals[gate] + first, h + first,
                                                count);
    }
    for (int gate = 0; gate < OUTPUT_GATE; gate++) normalise_gate(lstm, &cells, gate, first);
    lstm->kernels->elements.update_cells(&cells);
    normalise_gate(lstm, &cells, OUTPUT_GATE, first);
    lstm->kernels->elements.read_cells(&cells);
}

static void run_time_step(const void *context, int index, int thread) {
    const Pass *pass = context;
    const Sequence *lstm = pass->lstm;
    const Range panels = share_of(&(Share){.index = index, .count = lstm->step_shares}, lstm->panels);
    for (int i = 0; i < GATES; i++) {
        const int64_t gate = zigzag(pass, i, GATES);
        multiply(pass, &lstm->recurrent[gate], panels, gate_values(pass, sequence_row(pass, 0), gate),
                 &lstm->of_step_gates, thread);
    }
    const int width = lstm->kernels->products.nr, first = (int)panels.first * width;
    for (int batch = 0; batch < lstm->batches; batch++)
        update_cells(pass, batch, first, MIN((int)panels.count * width, lstm->cells - first));
}

// From the hidden values to the output state.
static void project(Pass *pass, float *h) {
    const Sequence *lstm = pass->lstm;
    const float *hidden = (const float *)(pass->run->shared_scratch + lstm->hidden_at),
                limit = lstm->node->lstm.projection_clip;
    const int count = lstm->batches * lstm->outputs;
    if (!lstm->projection.packed) {
        memcpy(h, hidden, (size_t)count * sizeof *h);
        return;
    }
    pass->factor = make_factor(pass, &lstm->projection, hidden, &lstm->of_hidden, lstm->batches);
    multiply(pass, &lstm->projection, (Range){0, divide_up(lstm->outputs, lstm->kernels->products.nr)}, h,
             &lstm->of_h, 0);
    for (int i = 0; limit > 0 && i < count; i++) h[i] = CLAMP(h[i], -limit, limit);
}

static bool run_sequence(const Step *step, const Run *run) {
    const Sequence *lstm = step->state;
    const Tensor *x = lstm->node->inputs[0];
    float *h = lstm->node->inputs[LSTM_OUTPUT_STATE]->data, *out = lstm->node->outputs[0]->data;
    Pass pass = {.lstm = lstm, .run = run};
    pass.factor = make_factor(&pass, &lstm->input[OUTPUT_GATE], x->data, &lstm->of_x, lstm->rows);
    pool_run(run->pool, lstm->input_shares, multiply_inputs, &pass);
    const Matrix *recurrent = &lstm->recurrent[GATES - 1]; // any that is no diagonal
    while (!recurrent->packed && recurrent > lstm->recurrent) recurrent--;
    for (; pass.time < lstm->rows / lstm->batches; pass.time++) {
        pass.factor = make_factor(&pass, recurrent, h, &lstm->of_h, lstm->batches);
        pool_run(run->pool, lstm->step_shares, run_time_step, &pass);
        project(&pass, h);
        for (int64_t batch = 0; batch < lstm->batches; batch++)
            memcpy(out + sequence_row(&pass, batch) * lstm->outputs, h + batch * lstm->outputs,
                   (size_t)lstm->outputs * sizeof *h);
    }
    return true;
}

// `context` has a Matrix for each of the node's inputs.
static void multiply_integers(const void *context, int input, const int16_t *levels, int32_t *sums) {
    const Matrix *matrix = (const Matrix *)context + input;
    const ProductKernels *kernels = matrix->kernels;
    Gemm gemm = {.rows = 1,
                 .segments = 1,
                 .length = matrix->length,
                 .a = (const char *)levels,
                 .a_rows = PANEL_OF_ZEROS,
                 .a_segments = PANEL_OF_ZEROS,
                 .bias = PANEL_OF_ZEROS,
                 .c_rows = PANEL_OF_ZEROS};
    for (int column = 0; column < matrix->filter.columns; column += kernels->nr) {
        gemm.columns = MIN(kernels->nr, matrix->filter.columns - column);
        gemm.weights = matrix->packed + column / kernels->nr * matrix->panel_bytes;
        gemm.c = (char *)(sums + column);
        matrix->kernel->run(&gemm);
    }
}

static bool run_integers(const Step *step, const Run *run) {
    run_integer_lstm(step->nodes[0], run->shared_scratch, multiply_integers, step->state);
    return true;
}

// ---- Building

static void pack_matrix(const void *context, int panel, void *packed) {
    const Matrix *matrix = context;
    const int nr = matrix->kernels->nr, column = panel * nr;
    pack_panel(&(PanelSource){matrix->kernels, matrix->kernel, &matrix->filter, column,
                              MIN(nr, matrix->filter.columns - column)},
               (char *)packed + panel * matrix->panel_bytes);
}

// A constant's real values, or zeros if it is absent, with room for a whole last panel.
static float *real_values(Planner *planner, const Tensor *tensor, int count) {
    float *values = PLANNER_NEW(planner, float, round_up(count, MAX_NR));
    if (values && tensor && tensor->type == TYPE_F32) constant_read_floats(tensor, 0, count, values);
    for (int i = 0; values && tensor && tensor->type != TYPE_F32 && i < count; i++) {
        int32_t level = 0;
        constant_read_integers(tensor, i, 1, &level);
        values[i] = real_value(&tensor->quant, level);
    }
    return values;
}

// `x` is the LSTM's input. An integer LSTM multiplies levels less their zero point, which need 16 bits.
static bool init_matrix(Planner *planner, Matrix *matrix, const Tensor *x, Tensor *weights) {
    const ProductKernels *kernels = product_kernels(planner);
    const int columns = weights->shape.dim[0], length = tensor_columns(weights);
    const bool floats = weights->type == TYPE_F32;
    const Problem problem = {.a = floats                ? VALUES_REAL
                                  : x->type == TYPE_F32 ? VALUES_8_BIT
                                                        : VALUES_16_BIT,
                             .b = floats ? VALUES_REAL : VALUES_8_BIT,
                             .rows = 1,
                             .columns = columns,
                             .segments = 1,
                             .length = length,
                             .channels = length,
                             .needs = floats ? CAN_READ_IN_PLACE : 0,
                             .nr = kernels->nr,
                             .allowed_error = allowed_error(planner),
                             .byte_cycles = (float)(1 / planner_tuning(planner)->memory.l2_bytes_per_cycle)};
    const Microkernel *kernel = microkernel_choose(&kernels->microkernels, &problem);
    const Filter filter = matrix_filter(weights, columns, length, length, 1);
    *matrix = (Matrix){.kernels = kernels,
                       .kernel = kernel,
                       .filter = filter,
                       .length = kernel->packer->length(kernel, &filter),
                       .panel_bytes = panel_bytes(kernel, &filter, kernels->nr),
                       .accumulates = true,
                       .bias = real_values(planner, NULL, columns),
                       .scales = real_values(planner, NULL, columns)};
    if (!matrix->bias || !matrix->scales) return false;
    for (int c = 0; c < columns; c++) matrix->scales[c] = channel_scale(&weights->quant, c);
    const int rest = columns % kernels->nr;
    const int64_t bytes =
        columns / kernels->nr * matrix->panel_bytes + (rest ? panel_bytes(kernel, &filter, rest) : 0);
    const Packing packing = {.layout = digest_number(packed_layout(kernel, &filter), kernels->nr),
                             .bytes = (size_t)bytes,
                             .parts = (int)divide_up(columns, kernels->nr),
                             .reads_in_order = true,
                             .fill = pack_matrix,
                             .context = matrix};
    matrix->packed = planner_pack(planner, weights, &packing);
    return matrix->packed;
}

static bool init_biased(Planner *planner, Matrix *matrix, const Tensor *x, Tensor *weights,
                        const Tensor *bias) {
    if (!init_matrix(planner, matrix, x, weights)) return false;
    matrix->accumulates = false;
    matrix->bias = real_values(planner, bias, matrix->filter.columns);
    return matrix->bias;
}

static bool init_gate(Planner *planner, Sequence *lstm, int gate) {
    const Node *node = lstm->node;
    if (!node->inputs[LSTM_INPUT_WEIGHTS + gate]) return true;
    Tensor *gain = node_input(node, LSTM_NORM_GAINS + gate), *bias = node->inputs[LSTM_BIASES + gate];
    const Tensor *peephole = lstm_peephole(node, (Gate)gate);
    lstm->peepholes[gate] = peephole ? real_values(planner, peephole, lstm->cells) : NULL;
    Tensor *recurrent = node->inputs[LSTM_RECURRENT_WEIGHTS + gate];
    const bool diagonal = recurrent->shape.rank == 1;
    lstm->diagonals[gate] = diagonal ? real_values(planner, recurrent, lstm->cells) : NULL;
    // With a norm, the bias comes after it.
    return (!peephole || lstm->peepholes[gate]) && planner_keep(planner, gain) &&
           planner_keep(planner, bias) &&
           init_biased(planner, &lstm->input[gate], node->inputs[0], node->inputs[LSTM_INPUT_WEIGHTS + gate],
                       gain ? NULL : bias) &&
           (diagonal ? lstm->diagonals[gate] != NULL
                     : init_matrix(planner, &lstm->recurrent[gate], node->inputs[0], recurrent));
}

static bool init_spacing(Planner *planner, Spacing *spacing, int64_t count, int64_t pitch) {
    *spacing = (Spacing){pitch, row_offsets(planner, count, pitch * (int64_t)sizeof(float))};
    return spacing->offsets;
}

static bool lay_out(Planner *planner, Step *step, Sequence *lstm, int64_t longest) {
    const int64_t size = sizeof(float), gate_row = (int64_t)GATES * lstm->gate_pitch;
    const int64_t level_rows = lstm->input[OUTPUT_GATE].kernel->a_format == FORMAT_REAL ? 0 : lstm->rows;
    const int64_t level_pitch = round_up(longest, MAX_NR) / 2; // in floats, which hold two levels or more
    reserve(&step->shared_scratch, lstm->rows * gate_row * size);
    lstm->hidden_at = reserve(&step->shared_scratch, size * lstm->batches * lstm->cells);
    lstm->levels_at = reserve(&step->shared_scratch, level_rows * level_pitch * size);
    lstm->scales_at = reserve(&step->shared_scratch, level_rows * size);
    lstm->zero_points_at = reserve(&step->shared_scratch, level_rows * (int64_t)sizeof(int32_t));
    return init_spacing(planner, &lstm->of_x, lstm->rows, tensor_columns(lstm->node->inputs[0])) &&
           init_spacing(planner, &lstm->of_h, lstm->batches, lstm->outputs) &&
           init_spacing(planner, &lstm->of_hidden, lstm->batches, lstm->cells) &&
           init_spacing(planner, &lstm->of_gates, lstm->rows, gate_row) &&
           init_spacing(planner, &lstm->of_step_gates, lstm->batches, lstm->batch_stride * gate_row) &&
           init_spacing(planner, &lstm->of_levels, lstm->rows, level_pitch);
}

static void measure(const Planner *planner, Sequence *lstm) {
    const Node *node = lstm->node;
    const Shape *shape = &node->inputs[0]->shape;
    const bool time_major = lstm_is_time_major(node);
    const int panel = lstm->kernels->products.nr;
    lstm->batches = lstm_sequences(node);
    lstm->step_stride = time_major ? lstm->batches : 1;
    lstm->batch_stride = time_major ? 1 : shape->dim[1];
    lstm->panels = (int)divide_up(lstm->cells, panel);
    lstm->gate_pitch = lstm->panels * panel;
    const Microkernel *kernel = lstm->input[OUTPUT_GATE].kernel;
    const double columns = (double)GATES * lstm->cells;
    const int input_threads = threads_for(planner, columns / kernel->lanes * kernel->cycles *
                                                       (double)tensor_count(node->inputs[0]));
    const int step_threads = threads_for(planner, columns * lstm->outputs * lstm->batches /
                                                      planner_tuning(planner)->gemm.lstm_weights_per_cycle);
    lstm->input_shares = MIN(input_threads, lstm->panels);
    // A norm needs all of a gate's cells.
    lstm->step_shares = node_input(node, LSTM_NORM_GAINS + OUTPUT_GATE) ? 1 : MIN(step_threads, lstm->panels);
}

static bool build_integers(Planner *planner, Step *step) {
    _Static_assert(LSTM_PADDING % MAX_NR == 0, "the kernels write whole vectors");
    const Node *node = step->nodes[0];
    Matrix *matrices = PLANNER_NEW(planner, Matrix, LSTM_PROJECTION + 1);
    for (int i = 0; matrices && i < node->input_count; i++) {
        Tensor *input = node->inputs[i];
        const bool is_matrix = input && i > 0 && (i < LSTM_PEEPHOLES || i == LSTM_PROJECTION);
        if (!(is_matrix ? init_matrix(planner, &matrices[i], node->inputs[0], input)
                        : planner_keep(planner, input)))
            return false;
    }
    step->kernel = "lstm";
    step->run = run_integers;
    step->state = matrices;
    step->shared_scratch = integer_lstm_scratch(node);
    return matrices;
}

static bool build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    const int64_t rows = tensor_rows(node->inputs[0]), inputs = tensor_columns(node->inputs[0]);
    const int cells = lstm_cells(node), outputs = tensor_columns(node->outputs[0]);
    const int64_t longest = MAX(MAX(inputs, outputs), cells);
    // The kernels' offsets and integer sums have 32 bits.
    if (!inputs || !cells || longest > UINT16_MAX ||
        rows > INT32_MAX / (longest + MAX_NR) / GATES / (int)sizeof(float))
        return hand_to_reference(planner, step);
    if (node->inputs[0]->type != TYPE_F32) return build_integers(planner, step);
    Sequence *lstm = PLANNER_NEW(planner, Sequence, 1);
    if (!lstm || !planner_keep(planner, node->inputs[0])) return false;
    *lstm = (Sequence){.node = node,
                       .kernels = &planner_machine(planner)->kernels,
                       .rows = (int)rows,
                       .cells = cells,
                       .outputs = outputs};
    for (int gate = 0; gate < GATES; gate++)
        if (!init_gate(planner, lstm, gate)) return false;
    Tensor *projection = node->inputs[LSTM_PROJECTION];
    if (projection && !init_biased(planner, &lstm->projection, node->inputs[0], projection,
                                   node->inputs[LSTM_PROJECTION_BIAS]))
        return false;
    measure(planner, lstm);
    step->kernel = "lstm";
    step->run = run_sequence;
    step->state = lstm;
    return lay_out(planner, step, lstm, longest);
}

const CpuOp CPU_LSTM = {supports, NULL, NULL, build};
