// Presents the host's subgraphs to the importer. It can do so only while the delegate is being applied.
#pragma once

#include "delegate/host.h"
#include "tflite/file.h"

typedef struct HostModel HostModel;

typedef struct HostSubgraph {
    SubgraphView view;
    Host host;
    HostModel *model;
    // Of one that has been opened:
    int index;
    bool has_nodes, is_whole; // its nodes are known, and its ports too
    struct HostSubgraph *next;
} HostSubgraph;

struct HostModel {
    HostSubgraph offered; // the one that the delegate is being applied to
    HostSubgraph *opened;
    Arena arena;
    ModelFile file;
    bool has_file;
};

HostModel *host_model_open(Host host, Error *error);
void host_model_close(HostModel *model);
