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
        for (int32_t old = count - 1, new = kept - 1; new >= 0;) {
            const int32_t slot = old + new + 1;
            const bool takes_old = old >= 0 && detector->best[old].score < detector->kept[new].score;
            const Found found = takes_old ? detector->best[old--] : detector->kept[new --];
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
