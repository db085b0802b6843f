// A filter in Winograd's domain. A transformed tile is one long row with a segment for each position, and a
// segment holds the channels of each part that uses the position. A panel of weights has the same order.
//
// A window of 5 taps has the parts a, of three taps, and b, of two, which has no use for the last position:
//
//     position       0       1       2       3       4      5
//     a tile's row   a b  |  a b  |  a b  |  a b  |  a b  |  a       a letter is all input channels
//                    <---------- one stretch ----------->   <->
#pragma once

#include "backends/cpu/product/tiling.h"

// The kernels always transform their inner axis, so a tile of 4 x 1 is transposed for them.
enum { OUTER, INNER };

// A piece of each axis.
typedef struct {
    Piece pieces[2];
    int32_t
        in_row[MAX_POSITIONS]; // where its channels go, in bytes; 0, a spare place, if it has no use there
    int32_t in_panel[MAX_POSITIONS]; // where its weights go, in those of one part; or -1
} TilePart;

// Segments of one length, which one call multiplies.
typedef struct {
    int first, count, parts;
} Stretch;

typedef struct {
    Linear linear; // its weights are packed here, in place of its own
    const WinogradKernels *transforms;
    bool transposed;
    TileAxis axes[2];
    int positions;
    bool has_idle; // positions that no part uses, whose products are never written
    TilePart *parts;
    int part_count, stretch_count;
    Stretch stretches[MAX_POSITIONS];
    int32_t product_bytes; // of one position in one panel
    int32_t segments[MAX_POSITIONS], product_segments[MAX_POSITIONS];
    int64_t row_bytes, panel_parts, bytes;
    const char *packed;
} TileFilter;

// Packs the weights too.
bool tile_filter_init(Planner *planner, TileFilter *filter, Layer layer, const Tiling *tiling);
// `gemm` has its rows and their places in `a` and `c`. A row of `c` becomes [position][panel].
void tile_filter_multiply(const TileFilter *filter, const Panel *panel, Gemm gemm);
