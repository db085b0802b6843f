// Cuts a program's graph into regions: at each marker of control flow, and around each node whose shape
// depends on values that only a run has. Such a node is planned alone, as often as those values are new.
//
// A holder's loads and stores disappear. The first load in a region is an input, the last store is an output,
// and any other load is the tensor that was stored.
#include "base/maths.h"
#include "runtime/fold.h"
#include "runtime/program.h"

// One of a region's inputs or outputs.
typedef struct Port {
    struct Port *next;
    Tensor *tensor;
    int slot;
} Port;

typedef struct {
    Port *inputs, *outputs; // the newest first
    int input_count, output_count;
} Border;

// A tensor of a region's own graph. It is stale once that region is done.
typedef struct {
    Tensor *tensor;
    int region;
} Copy;

typedef struct {
    Copy written, latest; // in the region that writes it, and in the last that has used it
    int slot;             // or -1
} TensorState;

typedef struct {
    Copy value;
    Port *store; // of the same region
} HolderState;

typedef struct {
    Program *program;
    Arena temporary;
    Border *borders;      // by region
    TensorState *tensors; // by id
    HolderState *holders; // by slot
    int current;          // region
    int open;             // the innermost region whose marker awaits its other bracket; `target` links them
    int branches;         // that the current region lies in
} Cutter;

static bool is_shaped_at_run_time(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node_shaped_by(node, i) && !node->inputs[i]->is_known && !node->inputs[i]->constant) return true;
    return false;
}

static bool is_marker(const Node *node) {
    return node->op > OP_STORE;
}

static Graph *current_graph(Cutter *cutter) {
    Graph *whole = cutter->program->graph, **graph = &cutter->program->regions[cutter->current].graph;
    if (!*graph && (*graph = graph_create(whole->budget))) (*graph)->arena.budget = &whole->budget;
    return *graph;
}

static Port *add_port(Cutter *cutter, Copy copy, int slot, bool is_output) {
    Border *border = &cutter->borders[copy.region];
    Port *port = copy.tensor ? ARENA_NEW(&cutter->temporary, Port, 1) : NULL,
         **list = is_output ? &border->outputs : &border->inputs;
    if (!port) return NULL;
    *port = (Port){*list, copy.tensor, slot};
    ++*(is_output ? &border->output_count : &border->input_count);
    return *list = port;
}

static Copy copy_tensor(Cutter *cutter, const Tensor *tensor) {
    Graph *graph = current_graph(cutter);
    Tensor *copy = graph ? graph_copy_tensor(graph, tensor) : NULL;
    if (copy) copy->is_input = copy->is_output = copy->has_unseen_reader = false;
    return (Copy){copy, cutter->current};
}

static bool is_current(const Cutter *cutter, Copy copy) {
    return copy.tensor && copy.region == cutter->current;
}

// The slot in which a later region finds the tensor, or -1 if out of memory.
static int slot_of(Cutter *cutter, const Tensor *tensor) {
    TensorState *state = &cutter->tensors[tensor->id];
    if (state->written.tensor) state->written.tensor->has_unseen_reader = true;
    if (state->slot >= 0) return state->slot;
    const int slot = cutter->program->slot_count++;
    if (!tensor->constant) state->slot = slot;
    return add_port(cutter, tensor->constant ? copy_tensor(cutter, tensor) : state->written, slot, true)
               ? slot
               : -1;
}

// The current region's copy of a tensor that it reads.
static Tensor *read_tensor(Cutter *cutter, const Tensor *tensor) {
    Copy *latest = &cutter->tensors[tensor->id].latest;
    if (is_current(cutter, *latest)) return latest->tensor;
    *latest = copy_tensor(cutter, tensor);
    if (tensor->constant) return latest->tensor;
    const int slot = slot_of(cutter, tensor);
    return slot >= 0 && add_port(cutter, *latest, slot, false) ? latest->tensor : NULL;
}

static Tensor *write_tensor(Cutter *cutter, const Tensor *tensor, Copy copy) {
    TensorState *state = &cutter->tensors[tensor->id];
    state->written = state->latest = copy;
    return copy.tensor;
}

static bool copy_node(Cutter *cutter, const Node *node) {
    Graph *graph = current_graph(cutter);
    Node *copy = graph ? graph_copy_node(graph, NULL, node) : NULL;
    for (int i = 0; copy && i < node->input_count; i++) {
        if (!node->inputs[i]) continue;
        node_set_input(copy, i, read_tensor(cutter, node->inputs[i]));
        if (!copy->inputs[i]) return false;
    }
    for (int i = 0; copy && i < node->output_count; i++) {
        if (!node->outputs[i]) continue;
        node_set_output(copy, i,
                        write_tensor(cutter, node->outputs[i], copy_tensor(cutter, node->outputs[i])));
        if (!copy->outputs[i]) return false;
    }
    return copy;
}

// ---- Holders

static int holder_slot(const Cutter *cutter, Holder holder) {
    return holder.index + (holder.is_variable ? 0 : cutter->program->first_holder);
}

static bool store(Cutter *cutter, const Node *node) {
    const int slot = holder_slot(cutter, node->holder);
    HolderState *holder = &cutter->holders[slot];
    if (!is_current(cutter, holder->value)) holder->store = NULL;
    holder->value = (Copy){read_tensor(cutter, node->inputs[0]), cutter->current};
    if (!holder->value.tensor) return false;
    if (!holder->store) holder->store = add_port(cutter, holder->value, slot, true);
    if (holder->store) holder->store->tensor = holder->value.tensor;
    return holder->store;
}

// A load that reads the stored bytes in another way starts a region, and so gets them from the slot.
static bool can_forward(const Cutter *cutter, const Node *load) {
    const Copy held = cutter->holders[holder_slot(cutter, load->holder)].value;
    const Tensor *wanted = load->outputs[0];
    return !is_current(cutter, held) ||
           (held.tensor->type == wanted->type && same_quantisation(held.tensor, wanted) &&
            held.tensor->quant.channels <= 1 && wanted->quant.channels <= 1);
}

static bool load(Cutter *cutter, const Node *node) {
    const int slot = holder_slot(cutter, node->holder);
    HolderState *holder = &cutter->holders[slot];
    if (!is_current(cutter, holder->value)) {
        *holder = (HolderState){.value = copy_tensor(cutter, node->outputs[0])};
        if (!add_port(cutter, holder->value, slot, false)) return false;
    }
    return write_tensor(cutter, node->outputs[0], holder->value);
}

// ---- Control flow

static void start_region(Cutter *cutter) {
    cutter->program->regions[++cutter->current].is_conditional = cutter->branches;
}

static void open_bracket(Cutter *cutter) {
    cutter->program->regions[cutter->current].target = cutter->open;
    cutter->open = cutter->current;
}

// Returns the region that the opening bracket ended, which from now on jumps to the next.
static int close_bracket(Cutter *cutter) {
    const int opened = cutter->open;
    cutter->open = cutter->program->regions[opened].target;
    cutter->program->regions[opened].target = cutter->current + 1;
    return opened;
}

static bool end_at_marker(Cutter *cutter, const Node *marker) {
    Region *region = &cutter->program->regions[cutter->current];
    region->marker = marker;
    region->tested = marker->input_count ? slot_of(cutter, marker->inputs[0]) : marker->holder.index;
    if (marker->op == OP_END_LOOP) {
        region->jump = JUMP_IF_TRUE;
        region->target = close_bracket(cutter) + 1;
    } else if (marker->op == OP_END_IF) {
        close_bracket(cutter);
        cutter->branches--;
    } else if (marker->op == OP_ELSE) {
        region->jump = JUMP_ALWAYS;
        close_bracket(cutter);
        open_bracket(cutter);
    } else {
        if (marker->op == OP_IF) region->jump = marker->input_count ? JUMP_IF_FALSE : JUMP_IF_SET;
        cutter->branches += marker->op == OP_IF;
        open_bracket(cutter);
    }
    start_region(cutter);
    return region->tested >= 0;
}

static bool place_node(Cutter *cutter, const Node *node) {
    if (is_marker(node)) return end_at_marker(cutter, node);
    if (node->op == OP_STORE) return store(cutter, node);
    const bool stands_alone = is_shaped_at_run_time(node);
    if (stands_alone || (node->op == OP_LOAD && !can_forward(cutter, node))) start_region(cutter);
    if (!(node->op == OP_LOAD ? load : copy_node)(cutter, node)) return false;
    if (stands_alone) start_region(cutter);
    return true;
}

// ---- The whole

static bool add_outputs(Cutter *cutter) {
    const Graph *whole = cutter->program->graph;
    for (int i = 0; i < whole->output_count; i++) {
        const Tensor *output = whole->outputs[i];
        Copy copy = cutter->tensors[output->id].written;
        if (!copy.tensor) copy = (Copy){read_tensor(cutter, output), cutter->current};
        if (!add_port(cutter, copy, cutter->program->first_output + i, true)) return false;
        copy.tensor->has_unseen_reader |= output->has_unseen_reader;
    }
    return true;
}

static bool list_ports(Arena *arena, const Port *port, int count, Tensor ***tensors, int **slots) {
    *tensors = ARENA_NEW(arena, Tensor *, (size_t)count);
    *slots = ARENA_NEW(arena, int, (size_t)count);
    for (int i = count - 1; *tensors && *slots && port; i--, port = port->next) {
        (*tensors)[i] = port->tensor;
        (*slots)[i] = port->slot;
    }
    return *tensors && *slots;
}

// `positions` is by slot, and holds whatever earlier regions have left there.
static bool complete_region(Program *program, int index, const Border *border, int *positions) {
    Region *region = &program->regions[index];
    Graph *graph = region->graph;
    if (!graph) return true;
    graph->input_count = border->input_count;
    graph->output_count = border->output_count;
    region->replaces = ARENA_NEW(&graph->arena, int, (size_t)graph->output_count);
    region->decides_shape = find_shape_deciders(graph);
    if (!region->replaces || !region->decides_shape ||
        !list_ports(&graph->arena, border->inputs, graph->input_count, &graph->inputs, &region->inputs) ||
        !list_ports(&graph->arena, border->outputs, graph->output_count, &graph->outputs, &region->outputs))
        return false;
    for (int i = 0; i < graph->input_count; i++) {
        const int slot = region->inputs[i];
        graph->inputs[i]->is_input = true;
        positions[slot] = i;
        if (slot >= program->first_input && slot < program->first_output)
            program->last_readers[slot - program->first_input] = index;
    }
    for (int i = 0; i < graph->output_count; i++) {
        const int slot = region->outputs[i], input = positions[slot];
        graph->outputs[i]->is_output = true;
        graph->outputs[i]->has_unseen_reader |= !slot_is_output(program, slot);
        region->replaces[i] = input < graph->input_count && region->inputs[input] == slot ? input : -1;
    }
    return true;
}

// Numbers the slots that are known from the start, and returns how many regions there can be.
static int count_slots(Program *program) {
    const Graph *whole = program->graph;
    int regions = 1;
    FOR_EACH_NODE (node, whole) {
        regions += is_shaped_at_run_time(node) ? 2 : node_is_control(node);
        if (node_is_control(node) && node->holder.is_variable)
            program->first_input = MAX(program->first_input, node->holder.index + 1);
    }
    program->first_output = program->first_input + whole->input_count;
    program->first_holder = program->first_output + whole->output_count;
    program->slot_count = program->first_holder + whole->holder_count;
    return regions;
}

static bool cut(Cutter *cutter) {
    Program *program = cutter->program;
    Graph *whole = program->graph;
    const int most_regions = count_slots(program);
    program->regions = ARENA_NEW(&whole->arena, Region, (size_t)most_regions);
    program->last_readers = ARENA_NEW(&whole->arena, int, (size_t)whole->input_count);
    cutter->borders = ARENA_NEW(&cutter->temporary, Border, (size_t)most_regions);
    cutter->tensors = ARENA_NEW(&cutter->temporary, TensorState, (size_t)whole->tensor_count);
    cutter->holders = ARENA_NEW(&cutter->temporary, HolderState, (size_t)program->slot_count);
    if (!program->regions || !program->last_readers || !cutter->borders || !cutter->tensors ||
        !cutter->holders)
        return false;
    for (int i = 0; i < whole->tensor_count; i++) cutter->tensors[i].slot = -1;
    for (int i = 0; i < whole->output_count; i++)
        if (whole->outputs[i]->writer)
            cutter->tensors[whole->outputs[i]->id].slot = program->first_output + i;
    for (int i = 0; i < whole->input_count; i++) {
        cutter->tensors[whole->inputs[i]->id].slot = program->first_input + i;
        program->last_readers[i] = -1;
    }

    bool done = true;
    for (const Node *node = whole->first; done && node; node = node->next) done = place_node(cutter, node);
    done = done && add_outputs(cutter);
    program->region_count = cutter->current + 1;
    int *positions = ARENA_NEW(&cutter->temporary, int, (size_t)program->slot_count);
    for (int i = 0; done && i < program->region_count; i++)
        done = positions && complete_region(program, i, &cutter->borders[i], positions);
    return done;
}

bool cut_into_regions(Program *program, Error *error) {
    Cutter cutter = {.program = program, .temporary.budget = &program->graph->budget};
    const bool done = cut(&cutter);
    arena_free(&cutter.temporary);
    return done || OUT_OF_MEMORY(error);
}
