// How Winograd's algorithm cuts up a convolution, and whether that pays.
//
// Along one axis, F(m, 3) turns m + 2 inputs into as many positions, multiplies each by a transformed weight,
// and gets m outputs. For m = 4 that is 6 multiplies in place of 12. Neighbouring tiles share two inputs:
//
//     inputs      0 1 2 3 4 5 6 7 8 9
//     tile 0      d d d d d d            Bt d -> 6 positions -> times G g -> At -> outputs 0 to 3
//     tile 1              d d d d d d                                              outputs 4 to 7
//
// Both axes together make 6 x 6 positions for 4 x 4 outputs. Channels are summed between the transforms, so
// each position is a matrix product of its own: [tiles, input channels] by [input channels, output channels].
//
// Any window is a sum of pieces of up to three taps, a stride apart. The pieces' products are summed like
// those of further channels, so the outputs are still transformed only once.
//
//     5 taps, stride 1    a a a b b         7 taps, stride 2    a b a b a b c
//
// A piece of one or two taps has zero weights at its outer positions, which are left out. Under dilation a
// tile's outputs are that far apart.
#pragma once

#include "backends/cpu/product/conv.h"

typedef struct {
    WindowAxis window;
    int64_t inputs, outputs;
    int m, span; // outputs and positions of a tile; both 1 if the axis is not transformed
    int64_t tiles;
} TileAxis;

typedef struct {
    TileAxis y, x;
    TileShape shape;
} Tiling;

typedef struct {
    int tap;         // that the first of its three would be, were they all there
    int taps;        // 0 if there is no piece
    int first, last; // the positions, and the inputs, that it uses
} Piece;

// The piece that starts at `tap`.
Piece axis_piece(const TileAxis *axis, int tap);
// Where a tile's outputs start.
int64_t axis_tile_start(const TileAxis *axis, int64_t tile);

// False if the direct algorithm is as fast, or the only one allowed.
bool tiling_choose(Planner *planner, const ProductKernels *kernels, const Node *node, Tiling *tiling);
// An estimate of one core's time.
double tiling_cycles(const Planner *planner, const ProductKernels *kernels, const Node *node,
                     const Tiling *tiling);
