// The end of a single-shot detector: decoding boxes against their anchors, and non-maximum suppression.
#include "backends/ref/heap.h"
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

typedef struct {
    float top, left, bottom, right;
} Box;

typedef struct {
    Box box;
    int32_t anchor, label;
    float score;
} Found;

typedef struct {
    const Node *node;
    const Detection *options;
    int32_t anchors;
    HeapEntry *heap; // for every anchor, or every class
    Found *kept;     // by one round of suppression
    Found *best;     // of all the rounds
    float *scores;   // for every anchor, or every class
} Detector;

static size_t longest_list(const Node *node) {
    const Shape *scores = &node->inputs[1]->shape;
    return (size_t)MAX(scores->dim[1], scores->dim[2]);
}

size_t ref_detect_scratch(const Node *node) {
    return longest_list(node) * (sizeof(HeapEntry) + sizeof(float)) +
           2 * (size_t)node->detection.max_detections * sizeof(Found);
}

// Both tensors hold the centre's y and x, then the height and the width.
static Box decode_box(const Detector *detector, int64_t index) {
    const Tensor *boxes = detector->node->inputs[0];
    const Detection *options = detector->options;
    float buffers[2][4];
    const float *code = read_reals(boxes, run_of(index * tensor_columns(boxes), 4), buffers[0]);
    const float *anchor = read_reals(detector->node->inputs[2], run_of(index * 4, 4), buffers[1]);
    const float y = (float)((double)code[0] / options->y_scale * anchor[2] + anchor[0]);
    const float x = (float)((double)code[1] / options->x_scale * anchor[3] + anchor[1]);
    const float half_height = (float)(0.5 * exp((double)code[2] / options->h_scale) * anchor[2]);
    const float half_width = (float)(0.5 * exp((double)code[3] / options->w_scale) * anchor[3]);
    return (Box){y - half_height, x - half_width, y + half_height, x + half_width};
}

static float area(Box box) {
    return MAX(box.bottom - box.top, 0) * MAX(box.right - box.left, 0);
}

static float intersection_over_union(Box a, Box b) {
    const float shared =
        area((Box){MAX(a.top, b.top), MAX(a.left, b.left), MIN(a.bottom, b.bottom), MIN(a.right, b.right)});
    return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

// Keeps up to `limit` boxes, best first, skipping those that overlap one already kept. Only the boxes that
// come up are decoded.
static int32_t suppress(const Detector *detector, const float *scores, int32_t label, int32_t limit) {
    int64_t candidates = 0;
    for (int32_t i = 0; i < detector->anchors; i++)
        if (scores[i] >= detector->options->score_threshold)
            detector->heap[candidates++] = (HeapEntry){float_key(scores[i]), i};
    heap_build(detector->heap, candidates);

    int32_t count = 0;
    for (; candidates > 0 && count < limit; candidates--) {
        const int32_t anchor = heap_pop(detector->heap, candidates).index;
        const Box box = decode_box(detector, anchor);
        bool overlaps = false;
        for (int32_t i = 0; i < count && !overlaps; i++)
            overlaps = intersection_over_union(detector->kept[i].box, box) > detector->options->iou_threshold;
        if (!overlaps) detector->kept[count++] = (Found){box, anchor, label, scores[anchor]};
    }
    return count;
}

// The position of an anchor's score for the first class; a background class comes before it.
static int64_t first_score(const Detector *detector, int64_t anchor) {
    return (anchor + 1) * tensor_columns(detector->node->inputs[1]) - detector->options->classes;
}

static void report(const Detector *detector, int64_t slot, Found found) {
    Tensor *const *outputs = detector->node->outputs;
    memcpy(element(outputs[0], slot * 4), &found.box, sizeof found.box);
    ((float *)outputs[1]->data)[slot] = (float)found.label;
    ((float *)outputs[2]->data)[slot] = found.score;
}

// Suppresses within each class, and reports the best of all classes.
static int32_t detect_by_class(const Detector *detector) {
    const Tensor *scores = detector->node->inputs[1];
    const int32_t limit = detector->options->max_detections;
    int32_t count = 0;
    for (int32_t label = 0; label < detector->options->classes; label++) {
        const Span column = {first_score(detector, 0) + label, tensor_columns(scores), detector->anchors};
        const int32_t kept = suppress(detector, read_reals(scores, column, detector->scores), label,
                                      MIN(limit, detector->options->detections_per_class));
        // Merges the two sorted lists from the back; the earlier class wins a tie.
        for (int32_t old = count - 1, fresh = kept - 1; fresh >= 0;) {
            const int32_t slot = old + fresh + 1;
            const bool takes_old = old >= 0 && detector->best[old].score < detector->kept[fresh].score;
            const Found found = takes_old ? detector->best[old--] : detector->kept[fresh--];
            if (slot < limit) detector->best[slot] = found;
        }
        count = MIN(count + kept, limit);
    }
    for (int32_t i = 0; i < count; i++) report(detector, i, detector->best[i]);
    return count;
}

static float best_score(const Detector *detector, int64_t anchor) {
    const Tensor *scores = detector->node->inputs[1];
    const int32_t classes = detector->options->classes;
    float most = 0;
    WITH_NUMBER(T, scores->type, {
        const T *row = (const T *)scores->data + first_score(detector, anchor);
        T best = row[0];
        for (int32_t i = 1; i < classes; i++) best = MAX(best, row[i]);
        most = (float)best;
    })
    return holds_floats(scores) ? most : real_value(&scores->quant, (int32_t)most);
}

// Suppresses once, by each anchor's best class, and reports the best classes of each box kept.
static int32_t detect_by_anchor(const Detector *detector) {
    const Detection *options = detector->options;
    for (int32_t i = 0; i < detector->anchors; i++) detector->scores[i] = best_score(detector, i);
    const int32_t count = suppress(detector, detector->scores, 0, options->max_detections);
    for (int64_t i = 0; i < count; i++) {
        Found found = detector->kept[i];
        const Span row = run_of(first_score(detector, found.anchor), options->classes);
        const float *scores = read_reals(detector->node->inputs[1], row, detector->scores);
        for (int32_t label = 0; label < options->classes; label++)
            detector->heap[label] = (HeapEntry){float_key(scores[label]), label};
        heap_build(detector->heap, options->classes);
        for (int32_t j = 0; j < MIN(options->max_classes_per_detection, options->classes); j++) {
            found.label = heap_pop(detector->heap, options->classes - j).index;
            found.score = scores[found.label];
            report(detector, i * options->max_classes_per_detection + j, found);
        }
    }
    return count;
}

bool ref_detect(const Call *call) {
    const Node *node = call->node;
    if (call->x->shape.dim[0] != 1)
        return FAIL(call->error, "it takes one image at a time, not a batch of %d", call->x->shape.dim[0]);
    Detector detector = {
        .node = node, .options = &node->detection, .anchors = call->x->shape.dim[1], .heap = call->scratch};
    detector.kept = (Found *)(detector.heap + longest_list(node));
    detector.best = detector.kept + node->detection.max_detections;
    detector.scores = (float *)(detector.best + node->detection.max_detections);
    for (int i = 0; i < 3; i++)
        if (tensor_count(node->outputs[i])) memset(node->outputs[i]->data, 0, tensor_bytes(node->outputs[i]));
    const int32_t count =
        node->detection.regular_nms ? detect_by_class(&detector) : detect_by_anchor(&detector);
    *(float *)node->outputs[3]->data = (float)count;
    return true;
}

// ---- Suppression by itself. With a sigma it is soft: an overlap below the threshold lowers a box's score.

typedef struct {
    float score;
    int32_t compared; // how many of the kept boxes have lowered it
} Candidate;

size_t ref_suppress_scratch(const Node *node) {
    return (size_t)tensor_count(node->inputs[1]) * (sizeof(HeapEntry) + sizeof(Candidate) + sizeof(Box));
}

// Any two opposite corners may be given.
static Box box_at(const Tensor *boxes, int64_t index) {
    const float *c = (const float *)boxes->data + 4 * index;
    return (Box){MIN(c[0], c[2]), MIN(c[1], c[3]), MAX(c[0], c[2]), MAX(c[1], c[3])};
}

static float scalar_input(const Node *node, int index) {
    return index < node->input_count ? *(const float *)node->inputs[index]->data : 0;
}

// Compares the box with those kept since it last came up, the latest first. False if it is suppressed.
static bool survives(const Node *node, Box box, Candidate *candidate, const Box *kept, int32_t count) {
    const float most_overlap = scalar_input(node, 2), least_score = scalar_input(node, 3),
                sigma = scalar_input(node, 4);
    const float decay = sigma > 0 ? -0.5f / sigma : 0;
    for (int32_t i = count - 1; i >= candidate->compared; i--) {
        const float overlap = intersection_over_union(kept[i], box);
        if (overlap >= most_overlap) return false;
        if (sigma > 0 && overlap > 0) candidate->score *= expf(decay * overlap * overlap);
        if (!(candidate->score > least_score)) return false;
    }
    candidate->compared = count;
    return true;
}

// The outputs are the positions of the boxes kept, their scores if there is a sigma, and their number.
bool ref_suppress(const Call *call) {
    const Node *node = call->node;
    const int64_t boxes = tensor_count(node->inputs[1]), limit = tensor_count(call->out);
    const float *scores = node->inputs[1]->data, least_score = scalar_input(node, 3);
    if (scalar_input(node, 4) < 0) return FAIL(call->error, "its sigma is negative");
    HeapEntry *heap = call->scratch;
    Candidate *candidates = (Candidate *)(heap + boxes);
    Box *kept = (Box *)(candidates + boxes);
    int64_t waiting = 0;
    for (int32_t i = 0; i < boxes; i++) {
        if (!(scores[i] > least_score)) continue;
        heap[waiting++] = (HeapEntry){float_key(scores[i]), i};
        candidates[i] = (Candidate){scores[i], 0};
    }
    heap_build(heap, waiting);
    for (int i = 0; i < node->output_count - 1 && limit; i++)
        memset(node->outputs[i]->data, 0, tensor_bytes(node->outputs[i]));

    int32_t count = 0;
    while (waiting > 0 && count < limit) {
        const int32_t index = heap[0].index;
        const Box box = box_at(call->x, index);
        Candidate *candidate = &candidates[index];
        const bool stays = survives(node, box, candidate, kept, count);
        if (stays && float_key(candidate->score) != heap[0].key) { // another box may now be better
            heap_replace(heap, waiting, 0, (HeapEntry){float_key(candidate->score), index});
            continue;
        }
        heap_pop(heap, waiting--);
        if (!stays) continue;
        set_integer(call->out, count, index);
        if (node->output_count == 3) ((float *)node->outputs[1]->data)[count] = candidate->score;
        kept[count++] = box;
    }
    set_integer(node->outputs[node->output_count - 1], 0, count);
    return true;
}
