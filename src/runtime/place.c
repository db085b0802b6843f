// Decides which tensors lie on the device, and adds a transfer wherever one is read from the other side.
//
// Afterwards a node runs on the side of its output, and all its inputs but constants are on that side too.
// The exception is a transfer: a view whose input and output are on different sides.
#include "runtime/plan.h"
#include "runtime/work.h"

// Costs, in the multiply-adds that a CPU would do in the same time. Handing work to a device and waiting for
// it takes about a tenth of a millisecond.
enum { ROUND_TRIP_COST = 2000000, BYTE_COST = 2, ELEMENT_COST = 4 };

// By tensor id. An island is a connected set of nodes on the device; the entry of its leader speaks for it.
typedef struct Site {
    struct Site *leader; // NULL for a leader
    double gain;         // the work, less the cost of the bytes that cross the border
    bool stranded;       // the host cannot run all of it
    bool refused;        // the device could not build its writer
    bool crosses;        // the tensor has been charged for
    Tensor *twin;        // the same values on the other side
} Site;

static Site *island_of(Site *sites, const Tensor *tensor) {
    Site *site = &sites[tensor->id];
    for (; site->leader; site = site->leader)
        if (site->leader->leader) site->leader = site->leader->leader;
    return site;
}

static bool is_on_device(const Node *node) {
    return node->outputs[0] && node->outputs[0]->on_device;
}

static bool crosses_to(const Node *node, const Tensor *input) {
    return input && !input->constant && input->on_device != is_on_device(node);
}

static void charge(Site *sites, const Tensor *member, const Tensor *crossing) {
    if (!sites[crossing->id].crosses)
        island_of(sites, member)->gain -= BYTE_COST * (double)tensor_bytes(crossing);
    sites[crossing->id].crosses = true;
}

static void join_island(Site *sites, const Engine *engine, const Node *node) {
    Tensor *output = node->outputs[0];
    Site *island = &sites[output->id];
    output->on_device = true;
    if (node->op != OP_VIEW) {
        island->gain = multiply_adds(node) + ELEMENT_COST * (double)tensor_count(output);
        island->stranded = engine_choose_host(engine, node, NULL) < 0;
    }
    for (int i = 0; i < node->input_count; i++) {
        Site *other =
            node->inputs[i] && node->inputs[i]->on_device ? island_of(sites, node->inputs[i]) : island;
        if (other == island) continue;
        other->leader = island;
        island->gain += other->gain;
        island->stranded |= other->stranded;
    }
}

static void note_refusals(Site *sites, int count, const Plan *failed) {
    for (const PlannedStep *planned = failed->steps; planned < failed->steps + failed->step_count; planned++)
        for (int i = 0; !planned->step.run && i < planned->step.node_count; i++) {
            const int id = planned->step.nodes[i]->outputs[0]->id;
            if (id < count) sites[id].refused = true;
        }
}

static bool prefers_device(const Site *sites, const Engine *engine, const Node *node) {
    if (node->outputs[0] && sites[node->outputs[0]->id].refused) return false;
    if (node->op == OP_VIEW) return node->inputs[0]->on_device;
    const int choice = engine_choose(engine, node, NULL);
    return choice >= 0 && engine->backends[choice]->offload;
}

static void choose_sides(Site *sites, const Graph *graph, const Engine *engine) {
    FOR_EACH_NODE (node, graph) {
        if (prefers_device(sites, engine, node)) join_island(sites, engine, node);
        for (int i = 0; i < node->input_count; i++)
            if (crosses_to(node, node->inputs[i]))
                charge(sites, is_on_device(node) ? node->outputs[0] : node->inputs[i], node->inputs[i]);
    }
    for (int i = 0; i < graph->output_count; i++)
        if (graph->outputs[i]->on_device) charge(sites, graph->outputs[i], graph->outputs[i]);
    for (int i = 0; i < graph->tensor_count; i++) {
        const Site *island = island_of(sites, graph->tensors[i]);
        graph->tensors[i]->on_device &= island->stranded || island->gain > ROUND_TRIP_COST;
    }
}

// Uploads come as early as they can and downloads as late, so that the kernels between them need no wait.
static Tensor *twin_of(Site *sites, Graph *graph, Tensor *tensor, Node *reader) {
    Site *site = &sites[tensor->id];
    if (site->twin) return site->twin;
    Node *before = tensor->on_device ? reader : tensor->writer ? tensor->writer->next : graph->first;
    Tensor *twin = graph_add_tensor(graph, tensor->type);
    Node *node = twin ? graph_add_node(graph, before, OP_VIEW, 1, 1) : NULL;
    if (!node) return NULL;
    twin->name = tensor->name;
    twin->source = tensor->source;
    twin->shape = tensor->shape;
    twin->quant = tensor->quant;
    twin->on_device = !tensor->on_device;
    node->name = twin->on_device ? "UPLOAD" : "DOWNLOAD";
    node->source = (reader ? reader : tensor->writer)->source;
    node_set_input(node, 0, tensor);
    node_set_output(node, 0, twin);
    return site->twin = twin;
}

static bool add_transfers(Site *sites, Graph *graph) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->input_count; i++) {
            if (!crosses_to(node, node->inputs[i])) continue;
            Tensor *twin = twin_of(sites, graph, node->inputs[i], node);
            if (!twin) return false;
            node_set_input(node, i, twin);
        }
    for (int i = 0; i < graph->output_count; i++) {
        Tensor *output = graph->outputs[i];
        if (!output->on_device) continue;
        graph->outputs[i] = twin_of(sites, graph, output, NULL);
        if (!graph->outputs[i]) return false;
        graph->outputs[i]->is_output = true;
        output->is_output = false;
    }
    return true;
}

bool plan_places(Plan *plan, const Engine *engine, const Plan *failed, Error *error) {
    Graph *graph = plan->graph;
    const int count = graph->tensor_count;
    Arena temporary = {0};
    Site *sites = ARENA_NEW(&temporary, Site, (size_t)count);
    if (sites && failed) note_refusals(sites, count, failed);
    if (sites) choose_sides(sites, graph, engine);
    const bool done = sites && add_transfers(sites, graph);
    // What crosses stays float32, so the kernels on either end of an island do the converting.
    for (int i = 0; done && engine->options.fp16 && i < count; i++) {
        Tensor *tensor = graph->tensors[i];
        if (tensor->on_device && tensor->type == TYPE_F32 && !sites[i].twin) tensor->type = TYPE_F16;
    }
    arena_free(&temporary);
    return done || OUT_OF_MEMORY(error);
}
