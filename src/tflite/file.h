// A .tflite file, alone or in a container, read where it lies. Its subgraphs are presented to the importer as
// views.
#pragma once

#include "base/flatbuffer.h"
#include "base/memory.h"
#include "tflite/container.h"
#include "tflite/view.h"

// It must not move once open, and is for one thread at a time. Names and weights point into its bytes.
typedef struct {
    const uint8_t *bytes; // of the model
    size_t size;
    void *mapping; // of the whole file, or NULL
    size_t mapping_size;
    Container container; // without sections, if there is none
    Arena arena;
    FlatBuffer flat;
    FlatVector operator_codes, subgraphs, buffers, signatures;
    struct FileSubgraph **opened; // by index
    Error damage;                 // the first fault found, if the FlatBuffer itself is sound
} ModelFile;

typedef struct FileSubgraph {
    SubgraphView view;
    ModelFile *file;
    FlatVector tensors, operators;
    bool *computed; // for each tensor: whether it is an input or some node writes it
} FileSubgraph;

// A named entry point.
typedef struct {
    const char *name;
    uint32_t subgraph;
    FlatVector inputs, outputs;
} FileSignature;

// An input or output as the file declares it, even one that the graph cannot hold.
typedef struct {
    const char *name;
    Type type;
    Shape shape;
    uint32_t dynamic_axes;
    float scale;
    int32_t zero_point;
} FilePort;

// `file` starts zeroed, and is closed whether or not these succeed. Borrowed bytes must outlive it.
bool file_map(ModelFile *file, const char *path, Error *error);
bool file_borrow(ModelFile *file, const void *bytes, size_t size, Error *error);
void file_close(ModelFile *file);

// Says what the bytes are instead, if they do not start like a model.
bool file_identify(const uint8_t *bytes, size_t size, Error *error);

// Fails if anything read so far was out of bounds. Operator options are read only on import, so ask after it.
bool file_is_sound(const ModelFile *file, Error *error);

// Checks all the subgraph's nodes and tensors, the first time. It lives as long as the file.
FileSubgraph *file_subgraph(ModelFile *file, uint32_t index, Error *error);
FileSignature file_signature(const ModelFile *file, uint32_t index);
// `names` is a signature's inputs or outputs, or empty. If it lists the tensor several times, `repeat` picks.
FilePort file_port(const FileSubgraph *subgraph, int32_t tensor, FlatVector names, int repeat);
