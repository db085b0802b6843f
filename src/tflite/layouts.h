// Where each operator's parameters lie. HostX is the start of the host's struct. FileX has a byte for each
// field of the file's table, in the schema's order, so that a member's offset is the field's id.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef char FieldId;
typedef int HostEnum;

enum { HOST_LIST_LENGTH = 8 };

// clang-format off
typedef struct { int32_t values[HOST_LIST_LENGTH]; int count; } HostList;

// Several tables hold, or start with, one such field.
typedef struct { HostEnum activation; } HostActivation;
typedef struct { FieldId activation; } FileActivation;
typedef struct { int32_t value; } HostWord; // or a float
typedef struct { FieldId value; } FileWord;
typedef struct { bool value; } HostFlag;
typedef struct { FieldId value; } FileFlag;
typedef struct { HostEnum value; } HostChoice;
typedef struct { FieldId value; } FileChoice;
typedef struct { HostList values; } HostDims;
typedef struct { FieldId values; } FileDims;

typedef struct { HostEnum padding; int stride_w, stride_h; HostEnum activation;
                 int dilation_w, dilation_h; } HostConv;
typedef struct { FieldId padding, stride_w, stride_h, activation, dilation_w, dilation_h; } FileConv;

typedef struct { HostEnum padding; int stride_w, stride_h, stride_d, dilation_w, dilation_h, dilation_d;
                 HostEnum activation; } HostConv3D;
typedef struct { FieldId padding, stride_d, stride_w, stride_h, activation,
                         dilation_d, dilation_w, dilation_h; } FileConv3D;

typedef struct { HostEnum padding; int stride_w, stride_h, multiplier; HostEnum activation;
                 int dilation_w, dilation_h; } HostDepthwise;
typedef struct { FieldId padding, stride_w, stride_h, multiplier, activation,
                         dilation_w, dilation_h; } FileDepthwise;

typedef struct { HostEnum padding; int stride_w, stride_h; HostEnum activation; } HostTransposeConv;
typedef struct { FieldId padding, stride_w, stride_h, activation; } FileTransposeConv;

typedef struct { HostEnum padding; int stride_w, stride_h, size_w, size_h; HostEnum activation; } HostPool;
typedef struct { FieldId padding, stride_w, stride_h, size_w, size_h, activation; } FilePool;

typedef struct { HostEnum activation, weights_format; bool keep_dims, asymmetric; } HostDense;
typedef struct { FieldId activation, weights_format, keep_dims, asymmetric, bias_type, quant_spec; } FileDense;

typedef struct { bool transpose_a, transpose_b, asymmetric; } HostMatMul;
typedef struct { FieldId transpose_a, transpose_b, asymmetric; } FileMatMul;

typedef struct { HostEnum activation; float cell_clip, projection_clip; HostEnum kernel;
                 bool asymmetric; } HostLstm;
typedef struct { FieldId activation, cell_clip, projection_clip, kernel, asymmetric; } FileLstm;

typedef struct { HostEnum activation; float cell_clip, projection_clip;
                 bool time_major, asymmetric; } HostSequenceLstm;
typedef struct { FieldId activation, cell_clip, projection_clip, time_major, asymmetric; } FileSequenceLstm;

typedef struct { int axis; HostEnum activation; } HostConcat;
typedef struct { FieldId axis, activation; } FileConcat;

typedef struct { int count, axis; } HostPack;
typedef struct { FieldId count, axis; } FilePack;

typedef struct { int axis, batch_dims; } HostGather;
typedef struct { FieldId axis, batch_dims; } FileGather;

typedef struct { int begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_mask;
                 bool offset; } HostStridedSlice;
typedef struct { FieldId begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_mask,
                         offset; } FileStridedSlice;

typedef struct { bool align_corners, half_pixel; } HostBilinear, HostNearest;
typedef struct { FieldId unused_height, unused_width, align_corners, half_pixel; } FileBilinear;
typedef struct { FieldId align_corners, half_pixel; } FileNearest;

typedef struct { bool exclusive, reverse; } HostCumsum;
typedef struct { FieldId exclusive, reverse; } FileCumsum;

typedef struct { int radius; float bias, alpha, beta; } HostLocalNorm;
typedef struct { FieldId radius, bias, alpha, beta; } FileLocalNorm;

typedef struct { int seq_dim, batch_dim; } HostReverseSequence;
typedef struct { FieldId seq_dim, batch_dim; } FileReverseSequence;

typedef struct { float min, max; int bits; bool narrow_range; } HostFakeQuant;
typedef struct { FieldId min, max, bits, narrow_range; } FileFakeQuant;

typedef struct { int rank; HostEnum activation; } HostSvdf;
typedef struct { FieldId rank, activation; } FileSvdf;

typedef struct { bool time_major; HostEnum activation; bool merge_outputs; } HostSequenceRnn;
typedef struct { FieldId time_major, activation, merge_outputs; } FileSequenceRnn;

typedef struct { HostEnum activation; float cell_clip, projection_clip;
                 bool merge_outputs, time_major, asymmetric; } HostBidirectionalLstm;
typedef struct { FieldId activation, cell_clip, projection_clip, merge_outputs, time_major,
                         asymmetric; } FileBidirectionalLstm;

// StableHLO's lists hold int64. In the host some have a count, and the others end in zeros.
typedef int64_t HostLongs[HOST_LIST_LENGTH];

typedef struct { HostLongs offset_dims; int offset_count; HostLongs collapsed_dims; int collapsed_count;
                 HostLongs index_map; int index_count; int64_t vector_dim;
                 HostLongs slice_sizes; int size_count; } HostGatherBlocks;
typedef struct { FieldId offset_dims, collapsed_dims, index_map, vector_dim, slice_sizes; } FileGatherBlocks;

typedef struct { bool sorted; HostLongs window_dims; int window_count; HostLongs inserted_dims; int inserted_count;
                 HostLongs index_map; int index_count; int64_t vector_dim; bool unique; int body; } HostScatter;
typedef struct { FieldId sorted, window_dims, inserted_dims, index_map, vector_dim, unique, body; } FileScatter;

typedef struct { HostLongs low, high, interior; } HostPad;
typedef struct { FieldId low, high, interior; } FilePad;

typedef struct { HostLongs size, strides, base_dilations, dilations, padding[2]; int body; } HostReduceWindow;
typedef struct { FieldId size, strides, base_dilations, dilations, padding, body; } FileReduceWindow;
// clang-format on
