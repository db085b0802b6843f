#include "backends/cpu/tuning.h"

static const Tuning USUAL = {
    .threads = {.wake_cycles = 6000,
                .task_cycles = 12000,
                .streaming_task_cycles = 50000,
                .fewest_tasks = 4,
                .most_tasks = 12,
                .long_share_cycles = 1e5,
                .shares_of_long_work = 4,
                .panels_for_wide_nr = 4},
    .memory = {.l2_bytes_per_cycle = 16,
               .l3_bytes_per_cycle = 12,
               .dram_bytes_per_cycle = 4,
               .l3_in_l2s = 8,
               .streaming_model_bytes = 24 << 20,
               .resident_share_of_l2 = 0.25,
               .band_share_of_l2 = 0.5,
               .winograd_share_of_l1 = 0.25,
               .prefetch_beyond_l2s = 2},
    .vectors = {.short_chain_vectors = 16,
                .wide_cycles_factor = 1,
                .in_order_rows_factor = 1.1,
                .narrow_lanes_ratio = 1.9,
                .narrow_row_vectors = 4},
    .gemm = {.small_cycles = 4000,
             .epilogue_operations = 6,
             .least_band_tiles = 4,
             .repacking_band_rows = 128,
             .softmax_multiplies = 32,
             .staged_attention_share = 0.6,
             .widening_rows = 48,
             .lstm_weights_per_cycle = 4},
    .bottleneck = {.taps_per_conversion = 6,
                   .least_band_tiles = 8,
                   .least_thread_tiles = 16,
                   .rows_per_halo_row = 7,
                   .most_window_channels = 7},
    .winograd = {.worthwhile_share = 0.9,
                 .piece_operations = 300,
                 .input_operations = 12,
                 .output_operations = 16,
                 .least_rows = 4,
                 .thin_band_tiles = 2,
                 .streaming_band_tiles = 5,
                 .rounded_beyond_tiles = 10},
    .element_cycles = {.map = 0.4,
                       .resize = 0.4,
                       .reduce = 0.2,
                       .search = 0.5,
                       .move = 0.08,
                       .normalise = 1,
                       .quantised_softmax = 3},
};

// Each family lists only what it changes.
Tuning tuning_for(CoreFamily family) {
    Tuning tuning = USUAL;
    if (family == CORE_DOUBLE_PUMPED) {
        tuning.vectors.wide_cycles_factor = 2;
        tuning.vectors.narrow_lanes_ratio = 1.08;
    }
    if (family == CORE_IN_ORDER) {             // from the widths of their pipes and buses, not from timings
        tuning.vectors.wide_cycles_factor = 3; // one multiply a cycle, and none while a vector loads
        tuning.vectors.in_order_rows_factor = 0.8;
        tuning.memory.l2_bytes_per_cycle = 8;
        tuning.memory.l3_bytes_per_cycle = 4;
        tuning.memory.dram_bytes_per_cycle = 2;
        tuning.gemm.lstm_weights_per_cycle = 2;
    }
    return tuning;
}
