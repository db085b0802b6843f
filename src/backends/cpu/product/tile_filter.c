#include "backends/cpu/product/tile_filter.h"

static bool has_floats(const TileFilter *filter) {
    return filter->linear.operand.format == FORMAT_REAL;
}

static int64_t part_bytes(const TileFilter *filter, const Panel *panel) {
    const Linear *linear = &filter->linear;
    return round_up(panel->columns, linear->kernels->lanes) * filter->linear.length * linear->operand.size;
}

static int64_t panel_offset(const TileFilter *filter, const Panel *panel) {
    return panel->offset / filter->linear.filter.segments * filter->panel_parts;
}

void tile_filter_multiply(const TileFilter *filter, const Panel *panel, Gemm gemm) {
    const int64_t bytes = part_bytes(filter, panel);
    char *products = gemm.c;
    gemm.columns = (int)round_up(panel->columns, filter->linear.kernels->lanes);
    gemm.bias = PANEL_OF_ZEROS;
    gemm.prefetch.start = filter->packed + panel_offset(filter, panel);
    for (int i = 0; i < filter->stretch_count; i++) {
        const Stretch *stretch = &filter->stretches[i];
        gemm.segments = stretch->count;
        gemm.length = stretch->parts * filter->linear.length;
        gemm.a_segments = filter->segments + stretch->first;
        if (has_floats(filter))
            gemm.c_segments = filter->product_segments + stretch->first;
        else
            gemm.c = products + filter->product_segments[stretch->first];
        gemm.weights = gemm.prefetch.start;
        gemm.prefetch.bytes = bytes * stretch->count * stretch->parts;
        gemm.prefetch.start += gemm.prefetch.bytes;
        filter->linear.kernel->run(&gemm);
    }
}

static bool find_parts(Planner *planner, TileFilter *filter) {
    const TileAxis *outer = &filter->axes[OUTER], *inner = &filter->axes[INNER];
    filter->parts = PLANNER_NEW(planner, TilePart, filter->linear.filter.segments);
    for (int y = 0; filter->parts && y < outer->window.size; y++) {
        for (int x = 0; x < inner->window.size; x++) {
            const TilePart part = {.pieces = {axis_piece(outer, y), axis_piece(inner, x)}};
            if (part.pieces[OUTER].taps && part.pieces[INNER].taps)
                filter->parts[filter->part_count++] = part;
        }
    }
    return filter->parts != NULL;
}

static bool part_uses(const TileFilter *filter, const TilePart *part, int position) {
    const Piece *outer = &part->pieces[OUTER], *inner = &part->pieces[INNER];
    const int y = position / filter->axes[INNER].span, x = position % filter->axes[INNER].span;
    return y >= outer->first && y < outer->last && x >= inner->first && x < inner->last;
}

// Gives a position the next segment of a tile's row, and of a panel.
static void add_segment(const Machine *machine, TileFilter *filter, int position, int segment) {
    const ProductKernels *kernels = filter->linear.kernels;
    const int64_t run = (int64_t)filter->linear.length * filter->linear.operand.size,
                  vector = kernels->lanes * (int64_t)sizeof(float);
    int parts = 0;
    for (TilePart *part = filter->parts; part < filter->parts + filter->part_count; part++) {
        const bool used = part_uses(filter, part, position);
        part->in_row[position] = used ? (int32_t)(filter->row_bytes + parts * run) : 0;
        part->in_panel[position] = used ? (int32_t)(filter->panel_parts + parts++) : -1;
    }
    filter->has_idle |= !parts;
    if (!parts) return;
    filter->segments[segment] = (int32_t)filter->row_bytes;
    filter->product_segments[segment] = position * filter->product_bytes;
    filter->row_bytes += round_up((parts - 1) * run + MAX(run, vector), vector);
    filter->panel_parts += parts;

    // The weights of one call are used again for each few tiles, and should stay in L1.
    Stretch *last = &filter->stretches[MAX(filter->stretch_count - 1, 0)];
    if (has_floats(filter) && last->parts == parts &&
        (double)(part_bytes(filter, filter->linear.panels) * parts * last->count) <
            (double)machine->l1 * machine->tuning.memory.winograd_share_of_l1)
        last->count++;
    else
        filter->stretches[filter->stretch_count++] = (Stretch){segment, 1, parts};
}

// The longest segments come first, which puts those of one length together.
static void lay_out_segments(const Machine *machine, TileFilter *filter) {
    int users[MAX_POSITIONS] = {0};
    for (int position = 0; position < filter->positions; position++)
        for (int i = 0; i < filter->part_count; i++)
            users[position] += part_uses(filter, &filter->parts[i], position);
    if (users[filter->positions - 1] < filter->part_count) // only a part of three by three taps uses them all
        filter->row_bytes =
            round_up((int64_t)filter->linear.length * filter->linear.operand.size, BUFFER_ALIGNMENT);
    for (int segment = 0; segment < filter->positions; segment++) {
        int most = 0;
        for (int position = 0; position < filter->positions; position++)
            if (users[position] > users[most]) most = position;
        users[most] = -1;
        add_segment(machine, filter, most, segment);
    }
}

// Tap i of a piece's three, or -1.
static int piece_tap(const TileAxis *axis, const Piece *piece, int i) {
    return i >= piece->first && i < piece->first + piece->taps ? piece->tap + i * axis->window.stride : -1;
}

typedef struct {
    const TileFilter *filter;
    char *taps; // of one panel, and after them a tap of zeros
} Transformer;

static void pack_part(const Transformer *transformer, const TilePart *part, int64_t bytes, char *to) {
    const TileFilter *filter = transformer->filter;
    const int64_t width = filter->axes[!filter->transposed].window.size;
    const char *zeros =
        transformer->taps + filter->linear.filter.segments * part_bytes(filter, filter->linear.panels);
    const char *taps[3][3];
    for (int i = 0; i < 3; i++) {
        for (int j = 0; j < 3; j++) {
            const int outer = piece_tap(&filter->axes[OUTER], &part->pieces[OUTER], i),
                      inner = piece_tap(&filter->axes[INNER], &part->pieces[INNER], j);
            const int64_t tap = filter->transposed ? inner * width + outer : outer * width + inner;
            taps[i][j] = outer < 0 || inner < 0 ? zeros : transformer->taps + tap * bytes;
        }
    }
    filter->transforms->weights(taps, bytes, to, part->in_panel);
}

static void transform_panel(const void *context, int index, void *packed) {
    const Transformer *transformer = context;
    const TileFilter *filter = transformer->filter;
    const Linear *linear = &filter->linear;
    const Panel *panel = &linear->panels[index];
    linear_pack(linear, linear->filter.origin, index, transformer->taps);
    for (int i = 0; i < filter->part_count; i++)
        pack_part(transformer, &filter->parts[i], part_bytes(filter, panel),
                  (char *)packed + panel_offset(filter, panel));
}

static bool pack_weights(Planner *planner, TileFilter *filter) {
    const Linear *linear = &filter->linear;
    const size_t taps_bytes = (size_t)((linear->filter.segments + 1L) * part_bytes(filter, linear->panels));
    const Transformer transformer = {filter, buffer_alloc(taps_bytes)};
    if (!transformer.taps) return OUT_OF_MEMORY(planner->error);
    uint64_t layout = digest_number(packed_layout(linear->kernel, &linear->filter), filter->transposed);
    for (const TileAxis *axis = filter->axes; axis < filter->axes + 2; axis++)
        layout = digest_number(digest_number(digest_number(layout, axis->m), axis->window.stride),
                               axis->window.size);
    filter->bytes = linear->bytes / linear->filter.segments * filter->panel_parts;
    const Packing packing = {layout, (size_t)filter->bytes, linear->panel_count,
                             true,   transform_panel,       &transformer};
    filter->packed = planner_pack(planner, linear->filter.tensor, &packing);
    buffer_free(transformer.taps, taps_bytes);
    return filter->packed != NULL;
}

bool tile_filter_init(Planner *planner, TileFilter *filter, Layer layer, const Tiling *tiling) {
    const Machine *machine = planner_machine(planner);
    const ProductKernels *kernels = layer.kernels;
    const bool transposed = tiling->x.m == 1;
    *filter = (TileFilter){
        .transforms = &kernels->winograd[node_arithmetic(layer.nodes[0]) != MATH_FLOAT][tiling->shape],
        .transposed = transposed,
        .axes = {transposed ? tiling->x : tiling->y, transposed ? tiling->y : tiling->x},
        .positions = tiling->y.span * tiling->x.span};
    Filter plain;
    if (!node_filter(planner, &plain, layer.nodes[0]) ||
        !linear_init(planner, &filter->linear, layer, &plain, PRODUCT_GEMM, CAN_WINOGRAD) ||
        !find_parts(planner, filter))
        return false;

    filter->product_bytes =
        (int32_t)(round_up(filter->linear.panels->columns, kernels->lanes) * (int64_t)sizeof(float));
    lay_out_segments(machine, filter);
    return pack_weights(planner, filter);
}
