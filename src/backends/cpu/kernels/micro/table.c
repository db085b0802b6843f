// The rows that each instruction set adds to the table of micro-kernels. This file is compiled once for each
// set. An extension starts from the table of the set that it builds on, and adds or replaces rows.
#include "backends/cpu/kernels/micro/low_bit.h"

GemmFunction PER_ISA(gemm_plain), PER_ISA(gemm_f32), PER_ISA(gemm_f32_wide), PER_ISA(dots_f32),
    PER_ISA(gemm_i16_by_i16), PER_ISA(gemm_i16_by_i8), PER_ISA(gemm_i8), PER_ISA(gemv), PER_ISA(gemm_amx),
    PER_ISA(depthwise_f32), PER_ISA(depthwise_exact), PER_ISA(depthwise_bytes), gemv_avx512vnni;
GemmFunction PER_ISA(gemm_bf16), PER_ISA(gemm_amx_bf16), PER_ISA(gemm_amx_split);
GemmFunction PER_ISA(gemm_i4), PER_ISA(gemm_i2), PER_ISA(gemv_i4), PER_ISA(gemv_i2);
GemmFunction PER_ISA(gemm_f32_in_order), PER_ISA(gemm_i8_in_order), PER_ISA(gemm_smull),
    PER_ISA(depthwise_smull);
GemmFunction PER_ISA(gemm_f16), PER_ISA(depthwise_f16);
double PER_ISA(low_bit_cost)(const Microkernel *kernel, const Problem *problem);
void PER_ISA(slide_f32)(const Slide *line);
double PER_ISA(gemm_f32_wide_cost)(const Microkernel *kernel, const Problem *problem);
double PER_ISA(dots_f32_cost)(const Microkernel *kernel, const Problem *problem);
double PER_ISA(depthwise_bytes_cost)(const Microkernel *kernel, const Problem *problem);
double PER_ISA(depthwise_smull_cost)(const Microkernel *kernel, const Problem *problem);
double PER_ISA(gemm_amx_bf16_cost)(const Microkernel *kernel, const Problem *problem);
double PER_ISA(gemm_bf16_cost)(const Microkernel *kernel, const Problem *problem);
double PER_ISA(gemm_f16_cost)(const Microkernel *kernel, const Problem *problem);
double PER_ISA(depthwise_f16_cost)(const Microkernel *kernel, const Problem *problem);
StageFunction PER_ISA(stage_halves);
StageFunction FOR_FULL_SET(stage_floats), FOR_FULL_SET(stage_shorts), FOR_FULL_SET(stage_bytes),
    PER_ISA(stage_bf16), PER_ISA(stage_bf16_panel), PER_ISA(stage_split), PER_ISA(stage_split_panel);

// The usual ways to take A.
#define A_REAL .a = VALUES_REAL, .a_format = FORMAT_REAL, .a_size = 4, .stage = FOR_FULL_SET(stage_floats)
#define A_WHOLE_FLOATS                                                                                       \
    .a = VALUES_8_BIT, .a_format = FORMAT_WHOLE_FLOATS, .a_size = 4, .stage = FOR_FULL_SET(stage_floats)
#define A_SHORTS                                                                                             \
    .a = VALUES_8_BIT | VALUES_16_BIT, .a_format = FORMAT_SHORTS, .a_size = 2,                               \
    .stage = FOR_FULL_SET(stage_shorts)
#define A_BYTES                                                                                              \
    .a = VALUES_8_BIT, .a_format = FORMAT_BYTES, .a_size = 1, .a_is_unsigned = DOT_IS_UNSIGNED,              \
    .stage = FOR_FULL_SET(stage_bytes)
// Each side is rounded by up to 2^-8.
#define IN_BF16                                                                                              \
    .a = VALUES_REAL, .a_format = FORMAT_OWN, .a_size = 2, .stage = PER_ISA(stage_bf16), .b = VALUES_REAL,   \
    .stage_panel = PER_ISA(stage_bf16_panel), .packer = &PACK_BF16, .error = 0x1p-7F
#define IN_HALVES                                                                                            \
    .a = VALUES_HALF, .a_format = FORMAT_HALVES, .a_size = 2, .stage = PER_ISA(stage_halves),                \
    .b = VALUES_REAL, .stage_panel = PER_ISA(stage_halves), .packer = &PACK_BF16, .nr = NR, .kr = 1,         \
    .lanes = 2 * LANES

// Taking the weights apart, and scaling each block, add about a third to the multiplies.
#if DOT_GROUP
#define LOW_BIT_CYCLES (1.33F * DOT_CYCLES / DOT_GROUP)
#else
#define LOW_BIT_CYCLES (1.33F * PAIR_CYCLES / 4)
#endif
#define LOW_BIT_TILE .mr = LOW_BIT_MR, .nr = NR, .kr = LOW_BIT_KR, .lanes = NR

enum {
    MR = MR_FOR(NR_VECTORS),
    ANY_BYTES = VALUES_8_BIT | VALUES_OFFSET_8_BIT,
    ANY_LEVELS = ANY_BYTES | VALUES_16_BIT,
    ON_BYTES = USES_SMALL_SUMS ? CAN_USE_SMALL_SUMS : 0, // the abilities of a row that takes A_BYTES
};

// clang-format off
static const Microkernel ROWS[] = {
#if FULL_SET
    {.name = "gemm f32 plain", A_REAL, .b = VALUES_REAL, .packer = &PACK_F32,
     .mr = 1, .nr = NR, .kr = 1, .lanes = LANES, .run = PER_ISA(gemm_plain), .cycles = 2 * LANES},

    {.name = "gemm f32", A_REAL, .b = VALUES_REAL, .packer = &PACK_F32,
     .mr = MR, .nr = NR, .kr = 1, .lanes = LANES, .run = PER_ISA(gemm_f32), .cycles = FMA_CYCLES,
     .abilities = CAN_READ_IN_PLACE | CAN_STOP_EARLY | CAN_WINOGRAD},

#if BY_LANE
    {.name = "gemm f32 in order", A_REAL, .b = VALUES_REAL, .packer = &PACK_F32, .is_for_in_order = true,
     .mr = MR, .nr = NR, .kr = 1, .lanes = LANES, .run = PER_ISA(gemm_f32_in_order), .cycles = FMA_CYCLES,
     .abilities = CAN_READ_IN_PLACE | CAN_STOP_EARLY | CAN_WINOGRAD},
#endif

#if WIDE_VECTORS > NR_VECTORS
    // It loads less for each multiply, which tips the choice.
    {.name = "gemm f32 wide", A_REAL, .b = VALUES_REAL, .packer = &PACK_F32,
     .mr = MR_FOR(WIDE_VECTORS), .nr = WIDE_VECTORS * LANES, .kr = 1, .lanes = LANES,
     .run = PER_ISA(gemm_f32_wide), .cycles = 0.999F * FMA_CYCLES, .cost = PER_ISA(gemm_f32_wide_cost),
     .abilities = CAN_READ_IN_PLACE | CAN_WINOGRAD},
#endif

    {.name = "gemm f32 dots", A_REAL, .b = VALUES_REAL, .packer = &PACK_F32_COLUMNS,
     .mr = MR_FOR(1), .nr = LANES, .kr = 1, .lanes = LANES,
     .run = PER_ISA(dots_f32), .cycles = FMA_CYCLES, .cost = PER_ISA(dots_f32_cost),
     .abilities = CAN_READ_IN_PLACE},

    {.name = "depthwise f32", .kind = PRODUCT_DEPTHWISE, A_REAL, .b = VALUES_REAL, .packer = &PACK_F32,
     .mr = MR, .nr = NR, .kr = 1, .lanes = LANES, .run = PER_ISA(depthwise_f32), .slide = PER_ISA(slide_f32),
     .cycles = FMA_CYCLES, .abilities = CAN_READ_IN_PLACE | CAN_SLIDE},

    {.name = "depthwise i8 in f32", .kind = PRODUCT_DEPTHWISE, A_WHOLE_FLOATS, .b = ANY_LEVELS,
     .packer = &PACK_WHOLE_F32, .mr = MR, .nr = NR, .kr = 1, .lanes = LANES,
     .run = PER_ISA(depthwise_exact), .cycles = FMA_CYCLES},
#endif

#if HAS_OWN_PAIRS
    {.name = "gemm i16", A_SHORTS, .b = ANY_LEVELS, .packer = &PACK_I16,
     .mr = MR, .nr = NR, .kr = 2, .lanes = LANES, .run = PER_ISA(gemm_i16_by_i16), .cycles = PAIR_CYCLES / 2,
     .abilities = CAN_WINOGRAD},

    // Widening the weights in the inner loop costs a tenth of its speed, which weights that stream repay.
    {.name = "gemm i16 by i8", A_SHORTS, .b = VALUES_8_BIT, .packer = &PACK_I8,
     .mr = MR, .nr = NR, .kr = 2, .lanes = LANES, .run = PER_ISA(gemm_i16_by_i8),
     .gemv = DOT_GROUP ? NULL : PER_ISA(gemv), .cycles = 1.1F * PAIR_CYCLES / 2},
#endif

#if WIDENS_BYTES
    // Half the multiplies of int16, and half as many additions as that, which some cores do at the same time.
    {.name = "gemm i8", A_BYTES, .b = VALUES_8_BIT, .needs_narrow_range = true, .packer = &PACK_I8_ROTATED,
     .mr = WIDENING_MR, .nr = NR, .kr = 4, .lanes = LANES, .run = PER_ISA(gemm_smull),
     .cycles = 0.6F * PAIR_CYCLES / 2, .abilities = ON_BYTES},

    {.name = "depthwise i8", .kind = PRODUCT_DEPTHWISE, A_BYTES, .b = VALUES_8_BIT, .needs_narrow_range = true,
     .packer = &PACK_I8_TAPS, .mr = WIDENING_MR, .nr = NR, .kr = 1, .lanes = LANES, .abilities = ON_BYTES,
     .run = PER_ISA(depthwise_smull), .cycles = 0.6F * FMA_CYCLES, .cost = PER_ISA(depthwise_smull_cost)},
#endif

#if DOT_GROUP == 4 && BY_LANE
    {.name = "gemm i8 in order", A_BYTES, .b = ANY_BYTES, .packer = &PACK_I8_WITH_SUMS, .is_for_in_order = true,
     .mr = MR, .nr = NR, .kr = 4, .lanes = LANES, .run = PER_ISA(gemm_i8_in_order), .gemv = PER_ISA(gemv),
     .cycles = DOT_CYCLES / 4, .abilities = ON_BYTES},
#endif

#if DOT_GROUP == 4 && !AMX
    {.name = "gemm i8", A_BYTES, .b = ANY_BYTES, .packer = &PACK_I8_WITH_SUMS,
     .mr = MR, .nr = NR, .kr = 4, .lanes = LANES, .run = PER_ISA(gemm_i8), .gemv = PER_ISA(gemv),
     .cycles = DOT_CYCLES / 4, .abilities = ON_BYTES},

    // Interleaving the taps costs most of what their dot product saves.
    {.name = "depthwise i8", .kind = PRODUCT_DEPTHWISE, A_BYTES, .b = ANY_BYTES, .packer = &PACK_I8_TAPS,
     .mr = 4, .nr = NR, .kr = 4, .lanes = LANES, .abilities = ON_BYTES,
     .run = PER_ISA(depthwise_bytes), .cycles = 0.67F * FMA_CYCLES, .cost = PER_ISA(depthwise_bytes_cost)},
#endif

#if HALVES
    {.name = "gemm f16", IN_HALVES, .mr = MAX_MR,
     .run = PER_ISA(gemm_f16), .cycles = FMA_CYCLES, .cost = PER_ISA(gemm_f16_cost)},

    {.name = "depthwise f16", .kind = PRODUCT_DEPTHWISE, IN_HALVES, .mr = MR_FOR(NR_VECTORS / 2),
     .run = PER_ISA(depthwise_f16), .cycles = FMA_CYCLES, .cost = PER_ISA(depthwise_f16_cost)},
#endif

#if DOT_GROUP == 8
    {.name = "gemm i8", A_BYTES, .b = ANY_BYTES, .packer = &PACK_I8_WITH_SUMS,
     .mr = MR, .nr = NR, .kr = 8, .lanes = LANES, .run = PER_ISA(gemm_i8), .cycles = DOT_CYCLES / 8,
     .abilities = ON_BYTES},
#endif

#if !AMX
    {.name = "gemm i4", A_BYTES, .b = VALUES_4_BIT, .packer = &PACK_I4, LOW_BIT_TILE,
     .run = PER_ISA(gemm_i4), .gemv = PER_ISA(gemv_i4), .cycles = LOW_BIT_CYCLES,
     .cost = PER_ISA(low_bit_cost)},

    {.name = "gemm i2", A_BYTES, .b = VALUES_2_BIT, .packer = &PACK_I2, LOW_BIT_TILE,
     .run = PER_ISA(gemm_i2), .gemv = PER_ISA(gemv_i2), .cycles = LOW_BIT_CYCLES,
     .cost = PER_ISA(low_bit_cost)},
#endif

#if AMX
    // Its peak is 8 times VNNI's, of which the loads and the epilogue leave 3. Bands stay multiples of VNNI's
    // MR, since it hands small products back.
    {.name = "gemm i8", A_BYTES, .b = ANY_BYTES, .packer = &PACK_I8_WITH_SUMS,
     .mr = MR, .nr = NR, .kr = 4, .k_step = 64, .lanes = LANES,
     .run = PER_ISA(gemm_amx), .gemv = gemv_avx512vnni, .cycles = DOT_CYCLES / 4 / 3},

    {.name = "gemm bf16", IN_BF16, .mr = 32, .nr = NR, .kr = 32, .lanes = LANES, .available = has_amx_bf16,
     .run = PER_ISA(gemm_amx_bf16), .cycles = 1, .cost = PER_ISA(gemm_amx_bf16_cost)},

    // Each side is rounded by up to 2^-17, and the product that it leaves out is up to 2^-16.
    {.name = "gemm f32 split", .a = VALUES_REAL, .a_format = FORMAT_OWN, .a_size = 4, .b = VALUES_REAL,
     .stage = PER_ISA(stage_split), .stage_panel = PER_ISA(stage_split_panel), .packer = &PACK_SPLIT_BF16,
     .error = 0x1p-15F, .mr = 32, .nr = NR, .kr = 32, .lanes = LANES, .available = has_amx_bf16,
     .run = PER_ISA(gemm_amx_split), .cycles = 1, .cost = PER_ISA(gemm_amx_bf16_cost)},
#endif

#if BF16_GROUP
    // vdpbf16ps does the work of two FMAs. bfmmla does that of four, but most cores start half as many.
    {.name = "gemm bf16", IN_BF16, .mr = MR, .nr = NR, .kr = BF16_GROUP, .lanes = LANES,
     .available = has_fast_bf16, .run = PER_ISA(gemm_bf16), .cycles = FMA_CYCLES / 2,
     .cost = PER_ISA(gemm_bf16_cost)},
#endif
};
// clang-format on

void PER_ISA(add_microkernels)(Kernels *kernels) {
    microkernels_add(&kernels->products.microkernels, ROWS, COUNT_OF(ROWS));
}
