// A read-only view of a TFLite subgraph. The classic delegate, the opaque delegate and the file reader each
// present one, and the importer reads nothing else.
#pragma once

#include "base/error.h"
#include "graph/tensor.h"

// A file has two unions of options tables. The types of the second are numbered from here.
enum { SECOND_UNION = 256 };

enum { BUILTIN_CUSTOM = 32, MAX_SPARSE_LEVELS = 2 * MAX_RANK };

// Indices of 1, 2 or 4 bytes each; unsigned below 4.
typedef struct {
    const void *data;
    int count, width;
} IndexList;

typedef struct {
    int levels; // 0 for a dense tensor
    IndexList traversal_order, block_map;
    struct {
        bool compressed;
        int32_t dense_size;
        IndexList segments, indices;
    } level[MAX_SPARSE_LEVELS];
} SparsityView;

typedef struct {
    const char *name;
    Type type;     // TYPE_NONE for one that the graph lacks
    int type_code; // the file format's number for it
    Shape shape;
    const void *data; // constants only; outlives the graph, with any alignment
    size_t bytes;
    bool is_constant, is_variable;
    int scale_count, zero_point_count, quantised_axis;
    const float *scales;
    const void *zero_points;
    int zero_point_width;  // 4 bytes in the host, 8 in a file
    int block_size;        // if not 0, each run of this many values has a scale of its own,
    int block_scales;      // in this tensor,
    int block_zero_points; // and perhaps a zero point, in this one
    SparsityView sparsity;
} TensorView;

typedef struct {
    int builtin_code, version;
    const char *custom_name;
    int input_count, output_count, intermediate_count;
    const int32_t *inputs, *outputs, *intermediates; // -1 for an absent tensor
    const void *options; // the host's parameter struct, or the file's options table; may be NULL
    int table_type;      // in a file: the OptionsTable that `options` is
    const void *custom_options;
    size_t custom_options_size;
} NodeView;

// A subgraph's inputs and outputs, in order. A host lists an input that nothing reads as -1.
typedef struct {
    int input_count, output_count;
    const int32_t *inputs, *outputs;
} Ports;

// The graph's type for one of the file format's, or TYPE_NONE.
Type type_of_code(int code);

typedef struct SubgraphView SubgraphView;
struct SubgraphView {
    void *context;
    int tensor_count;
    // These two are empty for the subgraph that a host is offering, whose nodes its execution plan lists.
    int node_count;
    Ports ports;
    // Another subgraph of the same model, which lives as long as this one. NULL, with a reason, if there is
    // none or the host cannot show it.
    const SubgraphView *(*open_subgraph)(const SubgraphView *view, int index, Error *error);
    // The same for a look at its nodes alone: a host may show those and not the ports.
    const SubgraphView *(*open_nodes)(const SubgraphView *view, int index, Error *error);
    // These fail, with a reason, on what the view cannot describe, such as a rank above MAX_RANK.
    bool (*node)(const SubgraphView *view, int index, NodeView *node, Error *error);
    bool (*tensor)(const SubgraphView *view, int index, TensorView *tensor, Error *error);
    // NULL in a host. In a file: field `id` of the node's options table, or NULL if that is absent. It is a
    // scalar of `size` bytes or, if there is a `count` to take its length, a vector or string of such
    // elements.
    const void *(*table_field)(const SubgraphView *view, const NodeView *node, int id, int size, int *count);
};
