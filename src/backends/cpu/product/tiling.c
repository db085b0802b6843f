#include "backends/cpu/product/tiling.h"

#include <stdlib.h>

enum { MAX_TILE_VALUES = 1 << 20 }; // of one tile's transformed inputs, so that offsets in a band fit int32

Piece axis_piece(const TileAxis *axis, int tap) {
    if (axis->m == 1) return (Piece){tap, 1, 0, 1};
    const int stride = axis->window.stride, taps = (int)MIN(3, divide_up(axis->window.size - tap, stride));
    if (tap / stride % 3) return (Piece){0};
    return (Piece){taps == 1 ? tap - stride : tap, taps, taps == 1, axis->span - (taps < 3)};
}

int64_t axis_tile_start(const TileAxis *axis, int64_t tile) {
    const int64_t dilation = axis->window.dilation;
    return tile / dilation * dilation * axis->m + tile % dilation;
}

static TileAxis tile_axis(const WindowAxis *window, int64_t inputs, int64_t outputs, int m) {
    const int64_t dilation = window->dilation, period = m * dilation;
    return (TileAxis){*window,
                      inputs,
                      outputs,
                      m,
                      m == 1 ? 1 : m + 2,
                      outputs / period * dilation + MIN(outputs % period, dilation)};
}

static Tiling tiling_of(const Node *node, int down, int across) {
    const Geometry g = node_geometry(node);
    const TileAxis y = tile_axis(&g.y, g.in_height, g.height, down),
                   x = tile_axis(&g.x, g.in_width, g.width, across);
    const TileShape shape = down != across ? TILE_1X4 : down == 2 ? TILE_2X2 : TILE_4X4;
    // A single column is a row in memory.
    return g.in_width == 1 && g.width == 1 && g.x.size == 1 ? (Tiling){x, y, shape} : (Tiling){y, x, shape};
}

typedef struct {
    double pieces, products; // for each tile and channel
} AxisWork;

static AxisWork axis_work(const TileAxis *axis) {
    AxisWork work = {0};
    for (int tap = 0; tap < axis->window.size; tap++) {
        const Piece piece = axis_piece(axis, tap);
        work.pieces += piece.taps > 0;
        work.products += piece.last - piece.first;
    }
    return work;
}

// Large weights come from L3 or main memory on every run, partly behind the arithmetic.
static double with_fetching(const Machine *machine, double cycles, double weight_bytes) {
    const Tuning *tuning = &machine->tuning;
    const bool from_dram = weight_bytes > tuning->memory.l3_in_l2s * (double)machine->l2;
    return hypot(cycles, weight_bytes / (from_dram ? tuning->memory.dram_bytes_per_cycle
                                                   : tuning->memory.l3_bytes_per_cycle));
}

// The convolution as a GEMM, with a segment for each row of its window.
static Problem conv_problem(const Planner *planner, const Node *node, unsigned needs) {
    const int32_t *dim = node->inputs[1]->shape.dim;
    Filter filter = matrix_filter(node->inputs[1], dim[0], dim[2] * dim[3], 0, 1);
    filter.segments = dim[1];
    filter.merged_taps = dim[2];
    return node_problem(planner, node, &filter, PRODUCT_GEMM, needs);
}

static double direct_cycles(const Planner *planner, const ProductKernels *kernels, const Node *node) {
    const Problem problem = conv_problem(planner, node, 0);
    const Microkernel *kernel = microkernel_choose(&kernels->microkernels, &problem);
    const double rows = (double)tensor_rows(node->outputs[0]) + 1; // a last tile is seldom full
    const double bytes = MIN((double)tensor_bytes(node->inputs[1]),
                             (double)tensor_count(node->inputs[1]) * kernel->packer->weight_bits / 8);
    return with_fetching(planner_machine(planner), rows * row_cycles(planner, kernels, kernel, &problem),
                         bytes);
}

double tiling_cycles(const Planner *planner, const ProductKernels *kernels, const Node *node,
                     const Tiling *tiling) {
    const Tuning *tuning = planner_tuning(planner);
    const Problem problem = conv_problem(planner, node, CAN_WINOGRAD);
    const Microkernel *kernel = microkernel_choose(&kernels->microkernels, &problem);
    const AxisWork y = axis_work(&tiling->y), x = axis_work(&tiling->x);
    const int lanes = kernels->lanes, channels = tensor_columns(node->inputs[0]);
    const double tiles = (double)node->inputs[0]->shape.dim[0] * (double)(tiling->y.tiles * tiling->x.tiles);
    const double in_vectors =
        (double)divide_up((int64_t)channels * kernel->a_size, lanes * (int64_t)sizeof(float));
    const double out_vectors = (double)divide_up(problem.columns, lanes);
    const double length = y.products * x.products * (double)round_up(channels, kernel->kr);
    if (length > MAX_TILE_VALUES) return INFINITY;

    const double positions = tiling->y.span * tiling->x.span, weights = length * out_vectors;
    const double products = MAX(tiles + 1, tuning->winograd.least_rows) * weights * kernel->cycles;
    const double operations =
        y.pieces * x.pieces *
            (tuning->winograd.piece_operations + tuning->winograd.input_operations * positions * in_vectors) +
        tuning->winograd.output_operations * positions * out_vectors;
    return with_fetching(planner_machine(planner), products,
                         weights * lanes * kernel->packer->weight_bits / 8) +
           tiles * operations * kernels->plain_cycles;
}

// See kernels/winograd.c for the ranges. Inputs lie from -z to 255 - z, so a sum is at most 255 - z times the
// weights of one sign plus z times those of the other.
static bool exact_for_weights(Planner *planner, const Node *node, TileShape shape) {
    static const int SPARE_BITS[] = {[TILE_1X4] = 28, [TILE_2X2] = 29, [TILE_4X4] = 25};
    Filter filter;
    if (!node_filter(planner, &filter, node)) return false;
    const int64_t limit = (1L << SPARE_BITS[shape]) / 255;
    const int32_t zero_point = filter.tensor->quant.zero_point - (filter.tensor->type == TYPE_U8 ? 128 : 0);
    const int64_t largest = 128 + labs(zero_point);
    if (filter_levels(&filter) != VALUES_8_BIT && filter.tensor->quant.channels > 1) return false;
    if (shape == TILE_4X4 && largest * 144 > INT16_MAX) return false;
    return largest * filter.segments * filter.length < limit || filter_largest_sum(&filter) < limit;
}

static bool may_transform(const Planner *planner, const Node *node) {
    if (planner->is_lean || node->op != OP_CONV || !node->inputs[1]->constant ||
        tensor_columns(node->inputs[0]) != tensor_columns(node->inputs[1]))
        return false;
    const Arithmetic arithmetic = node_arithmetic(node);
    // A tile's pixels must share one range.
    if (arithmetic == MATH_DYNAMIC) return node->inputs[0]->shape.dim[0] == 1 && !quantises_each_row(node);
    return arithmetic == MATH_INT8 ||
           (arithmetic == MATH_FLOAT && planner->options->fast_math && !node->needs_direct_sums);
}

bool tiling_choose(Planner *planner, const ProductKernels *kernels, const Node *node, Tiling *tiling) {
    static const int TILES[][2] = {{4, 4}, {2, 2}, {1, 4}, {4, 1}};
    if (!may_transform(planner, node)) return false;
    const double worthwhile =
        planner_tuning(planner)->winograd.worthwhile_share * direct_cycles(planner, kernels, node);
    double best = worthwhile;
    for (int i = 0; i < COUNT_OF(TILES); i++) {
        const Tiling other = tiling_of(node, TILES[i][0], TILES[i][1]);
        const double cycles = tiling_cycles(planner, kernels, node, &other);
        if (cycles < best &&
            (node_arithmetic(node) == MATH_FLOAT || exact_for_weights(planner, node, other.shape))) {
            best = cycles;
            *tiling = other;
        }
    }
    return best < worthwhile;
}
