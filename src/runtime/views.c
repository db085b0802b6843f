// Views: tensors that lie inside others, so that reshapes, slices and concatenations copy nothing.
//
// A root and the tensors inside it are an alias set. First each reshape and slice joins the set of its input.
// Then whole sets move into the results of concatenations, innermost first, so that their writers put them
// in place.
#include "backends/walk.h"
#include "base/maths.h"
#include "runtime/plan.h"

#include <stdlib.h>

enum { LARGEST_MOVED_SET = 256 }; // keeps planning linear in a long chain of concatenations

typedef struct {
    Tensor *next; // in its alias set, which starts at the root
    int size;     // of a root: how many others are in its alias set
    int refusals; // uses that need its rows to be adjacent
} Member;

typedef struct {
    Place *places;
    Member *members;
} Aliases;

// Where a tensor starts in some run of elements, and how far apart its rows are.
typedef struct {
    int64_t offset, pitch;
} Spot;

// A run of elements, cut into pieces of `length` that are put `stride` apart, from `origin` on.
typedef struct {
    int64_t origin, length, stride;
} Spread;

static Spot spot_of(const Aliases *aliases, const Tensor *tensor) {
    return (Spot){aliases->places[tensor->id].offset, tensor->pitch};
}

static Spot dense_spot(const Tensor *tensor) {
    return (Spot){0, tensor_columns(tensor)};
}

// Follows a tensor as the run that it lies in is spread out. Fails if a pitch cannot describe the result.
static bool follow(Spot *spot, const Tensor *tensor, Spread spread) {
    const int64_t columns = tensor_columns(tensor), start = spot->offset % spread.length;
    const int64_t extent = (tensor_rows(tensor) - 1) * spot->pitch + columns;
    if (spread.length != spread.stride && start + extent > spread.length) {
        if (spot->pitch % spread.length || start + columns > spread.length) return false;
        spot->pitch = spot->pitch / spread.length * spread.stride;
    }
    spot->offset = spread.origin + spot->offset / spread.length * spread.stride + start;
    return true;
}

// A single column with gaps would leave every kernel without anything to vectorise.
static bool accepts(const Aliases *aliases, const Tensor *tensor, Spot spot) {
    const int64_t columns = tensor_columns(tensor);
    return spot.pitch == columns || (columns > 1 && aliases->members[tensor->id].refusals == 0);
}

static void settle(Aliases *aliases, Tensor *tensor, Tensor *root, Spot spot) {
    Member *head = &aliases->members[root->id];
    aliases->places[tensor->id] = (Place){root, spot.offset};
    tensor->pitch = spot.pitch;
    aliases->members[tensor->id].next = head->next;
    head->next = tensor;
    head->size++;
}

static bool takes_pitch(const Step *step, const Tensor *tensor) {
    return step->backend->takes_pitch && step->backend->takes_pitch(step, tensor);
}

// A step counts with `change` 1, and with -1 once it is not going to run.
static void count_refusals(Aliases *aliases, const PlannedStep *planned, int change) {
    for (int i = 0; i < planned->tensor_count; i++)
        if (!takes_pitch(&planned->step, planned->tensors[i]))
            aliases->members[planned->tensors[i]->id].refusals += change;
}

// Fails unless the copy takes one range of its input, or the same range of every row.
static bool follow_copy(Spot *spot, const Node *node) {
    const Walk walk = walk_copy(&node->copy);
    const int64_t length = walk_length(&walk), stride = walk.rank == 2 ? walk.stride[1][1] : length;
    if (walk.rank > 2 || (length > 1 && walk_step(&walk, 1) != 1) || stride < length) return false;
    return follow(spot, node->outputs[0], (Spread){node->copy.offset, length, stride});
}

static bool place_inside_input(Aliases *aliases, const Node *node) {
    const Tensor *input = node->inputs[0];
    Tensor *output = node->outputs[0];
    if (input->is_variable || input->constant) return false;
    if (input->on_device != output->on_device || type_size(input->type) != type_size(output->type))
        return false;
    const Place *place = &aliases->places[input->id];
    Spot spot = dense_spot(output);
    if (node->op == OP_COPY && !follow_copy(&spot, node)) return false;
    if (!follow(&spot, output, (Spread){place->offset, tensor_columns(input), input->pitch})) return false;
    if (!accepts(aliases, output, spot)) return false;
    settle(aliases, output, place->root, spot);
    return true;
}

static bool move_aliases(Aliases *aliases, Tensor *root, Tensor *target, Spread spread) {
    if (root == target || !root->writer || aliases->members[root->id].size >= LARGEST_MOVED_SET) return false;
    for (const Tensor *member = root; member; member = aliases->members[member->id].next) {
        Spot spot = spot_of(aliases, member);
        if (!follow(&spot, member, spread) || !accepts(aliases, member, spot)) return false;
    }
    for (Tensor *member = root, *next = NULL; member; member = next) {
        next = aliases->members[member->id].next;
        Spot spot = spot_of(aliases, member);
        follow(&spot, member, spread);
        settle(aliases, member, target, spot);
    }
    return true;
}

// Whether the input goes to the output bit for bit.
static bool passes_unchanged(const Node *node, const Tensor *input) {
    const Tensor *output = node->outputs[0];
    return input->type == output->type && same_quantisation(input, output) && !node_clamps(node);
}

// How many of the node's inputs, from `first` on, together are their root when it is read as `rows` rows.
static int count_parts_of_root(const Aliases *aliases, const Node *node, int first, int64_t rows) {
    const Tensor *root = aliases->places[node->inputs[first]->id].root;
    const int64_t width = tensor_count(root) / rows;
    if (width == 0 || tensor_count(root) % rows) return 0;
    int64_t covered = 0;
    for (int i = first; i < node->input_count && covered < width; i++) {
        const Tensor *part = node->inputs[i];
        if (aliases->places[part->id].root != root || !passes_unchanged(node, part)) break;
        const int64_t length = tensor_count(part) / rows;
        Spot wanted = dense_spot(part);
        const Spot actual = spot_of(aliases, part);
        if (!follow(&wanted, part, (Spread){covered, length, width})) break;
        if (wanted.offset != actual.offset || wanted.pitch != actual.pitch) break;
        covered += length;
        if (covered == width) return i + 1 - first;
    }
    return 0;
}

// Moves what it can into the output, taken as `rows` rows that the first `count` inputs begin. Returns
// whether all of them are in place.
static bool place_inside_output(Aliases *aliases, const Node *node, int count, int64_t rows) {
    Tensor *output = node->outputs[0];
    Spread spread = {.stride = tensor_count(output) / rows};
    bool all = true;
    for (int i = 0; i < count;) {
        Tensor *root = aliases->places[node->inputs[i]->id].root;
        const int parts = count_parts_of_root(aliases, node, i, rows);
        spread.length = tensor_count(parts ? root : node->inputs[i]) / rows;
        if (spread.length && !(parts && move_aliases(aliases, root, output, spread))) all = false;
        spread.origin += spread.length;
        i += MAX(parts, 1);
    }
    return all;
}

static bool only_appends_channels(const Node *node) {
    const Tensor *input = node->inputs[0];
    for (int d = 0; d < input->shape.rank; d++)
        if (node->pad.before[d]) return false;
    return node->pad.mode == PAD_CONSTANT && tensor_rows(input) == tensor_rows(node->outputs[0]);
}

static void alias_output(Aliases *aliases, PlannedStep *planned) {
    count_refusals(aliases, planned, -1);
    if (place_inside_input(aliases, planned->step.nodes[0]))
        planned->step.node_count = 0;
    else
        count_refusals(aliases, planned, 1);
}

static void alias_inputs(Aliases *aliases, PlannedStep *planned) {
    const Node *node = planned->step.nodes[0];
    const Tensor *output = node->outputs[0];
    if (node->op == OP_PAD && only_appends_channels(node) && takes_pitch(&planned->step, node->inputs[0]))
        place_inside_output(aliases, node, 1, tensor_rows(output));
    if (node->op == OP_CONCAT &&
        place_inside_output(aliases, node, node->input_count, shape_span(&output->shape, 0, node->axis))) {
        count_refusals(aliases, planned, -1);
        planned->step.node_count = 0;
    }
}

static void find_views(Aliases *aliases, Plan *plan, bool optimise) {
    const Graph *graph = plan->graph;
    for (int i = 0; i < graph->tensor_count; i++) {
        aliases->places[i].root = graph->tensors[i];
        aliases->members[i].refusals = graph->tensors[i]->is_output;
    }
    PlannedStep *const end = plan->steps + plan->step_count;
    for (const PlannedStep *planned = plan->steps; planned < end; planned++)
        count_refusals(aliases, planned, 1);
    for (PlannedStep *planned = plan->steps; planned < end; planned++) {
        const Op op = planned->step.nodes[0]->op;
        if (planned->step.node_count == 1 && (op == OP_VIEW || (optimise && op == OP_COPY)))
            alias_output(aliases, planned);
    }
    for (PlannedStep *planned = plan->steps; optimise && planned < end; planned++)
        if (planned->step.node_count == 1) alias_inputs(aliases, planned);
}

bool plan_views(Plan *plan, bool optimise, Error *error) {
    const size_t count = (size_t)plan->graph->tensor_count;
    plan->places = ARENA_NEW(&plan->arena, Place, count);
    Aliases aliases = {plan->places, plan->places ? calloc(count + 1, sizeof(Member)) : NULL};
    if (!aliases.members) return OUT_OF_MEMORY(error);
    find_views(&aliases, plan, optimise);
    free(aliases.members);

    int kept = 0;
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].step.node_count) plan->steps[kept++] = plan->steps[i];
    plan->step_count = kept;
    return true;
}
