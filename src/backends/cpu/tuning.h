// The numbers by which CpuAcc chooses algorithms and cuts up work. None of them changes an integer result.
//
// Cycles are one core's. A "tile" is MR rows, and an "operation" is a plain one on a vector, such as an
// addition.
#pragma once

#include <stdint.h>

typedef struct {
    struct {
        double wake_cycles;           // the least work that is worth another thread
        double task_cycles;           // and another task
        double streaming_task_cycles; // or another task of a single row, which cuts its streams short
        int fewest_tasks,
            most_tasks;           // of a product, for each thread, so that a fast core can relieve a slow one
        double long_share_cycles; // other work is cut finer than the threads beyond this much for each
        int shares_of_long_work;  // for each thread
        int panels_for_wide_nr;   // for each thread, below which wider panels would share out unevenly
    } threads;

    struct {
        double l2_bytes_per_cycle, l3_bytes_per_cycle, dram_bytes_per_cycle;
        double l3_in_l2s;             // the weights that still come from L3, as a multiple of L2's size
        double streaming_model_bytes; // the products of a larger model find their weights in no cache
        double resident_share_of_l2;  // weights up to this stay in L2 from band to band
        double band_share_of_l2;      // for a band of rows, when the weights stream past it
        double winograd_share_of_l1;  // for the weights of one call
        double prefetch_beyond_l2s;   // the input of an in-place depthwise layer, as a multiple of L2's size
    } memory;

    struct {
        double
            wide_cycles_factor; // by which products take longer than the table says, at the set's full width
        double
            narrow_lanes_ratio; // half-width vectors win when wide ones would cover this many times the lanes
        double in_order_rows_factor; // likewise, for the micro-kernels that are scheduled for in-order cores
        int short_chain_vectors;     // a chain over at most this many is interpreted
        int narrow_row_vectors;      // reductions take half-width vectors along rows of up to this many
    } vectors;

    struct {
        int epilogue_operations; // for each vector of results
        double small_cycles;     // up to this, the calls of the micro-kernel are put together beforehand
        int least_band_tiles;
        int repacking_band_rows;       // the least, where each band packs its weights again
        int softmax_multiplies;        // what one score's exponential costs, in multiply-adds
        double staged_attention_share; // of the products' time in float32, below which attention takes bf16
        int widening_rows; // the least that repay widening a panel of fp16 or int8, which costs 1.5 rows
        double lstm_weights_per_cycle; // a time step waits for them, however wide the vectors are
    } gemm;

    struct {
        int least_band_tiles;
        int least_thread_tiles;   // for each thread, if threads are to take bands and not panels
        int rows_per_halo_row;    // likewise: the rows at a border are expanded twice
        int most_window_channels; // of an expansion wider than 1 x 1; beyond them it does better by Winograd
        double taps_per_conversion; // computed in halves, that repay converting a value to or from them
    } bottleneck;

    struct {
        double worthwhile_share; // of the direct time: transformed weights cost memory and packing
        int piece_operations;    // to find one piece's pixels
        int input_operations, output_operations;   // to transform a vector at one position
        int least_rows;                            // that a product costs as much as
        int thin_band_tiles, streaming_band_tiles; // when the weights stay in L2, and when they do not
        int rounded_beyond_tiles;                  // bands of a taller product are whole tiles
    } winograd;

    // For each element; of a move, for each byte.
    struct {
        double map, resize, reduce, search, move, normalise, quantised_softmax;
    } element_cycles;
} Tuning;

typedef enum {
    CORE_USUAL,
    CORE_DOUBLE_PUMPED, // it works on 512 bits in two halves, as Zen 4 does
    CORE_IN_ORDER,      // Arm's small cores, such as the Cortex-A53 and A55
} CoreFamily;

Tuning tuning_for(CoreFamily family);
