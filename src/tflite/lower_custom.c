// Custom operators, which bring their options as bytes.
#include "base/maths.h"
#include "tflite/flexbuffer.h"
#include "tflite/layouts.h"
#include "tflite/lower.h"

#include <string.h>

// Its options are the start of the host's struct for TRANSPOSE_CONV.
bool lower_mediapipe_transpose_conv(Operation *operation) {
    int32_t options[3];
    if (!operation->view->custom_options || operation->view->custom_options_size < sizeof options)
        return FAIL(operation->error, "its options are truncated");
    memcpy(options, operation->view->custom_options, sizeof options);
    operation->settings->padding = options[0];
    operation->settings->stride[AXIS_X] = options[1];
    operation->settings->stride[AXIS_Y] = options[2];
    // Only the stored shape says whether the output is cropped. A size of 1 may be a placeholder.
    const Shape *stored = &operation->outputs[0]->shape;
    if (stored->rank == 4 && stored->dim[1] > 1 && stored->dim[2] > 1) operation->settings->list = *stored;
    return emit(operation);
}

// The options of the pool with indices, and of its reverse, are the host's struct for a pool. XNNPACK, which
// alone runs them in the interpreter, ignores the activation.
bool lower_mediapipe_pool(Operation *operation) {
    HostPool options;
    Settings *settings = operation->settings;
    if (!operation->view->custom_options || operation->view->custom_options_size < sizeof options)
        return FAIL(operation->error, "its options are truncated");
    memcpy(&options, operation->view->custom_options, sizeof options);
    if (options.stride_w != options.size_w || options.stride_h != options.size_h)
        return FAIL(operation->error, "its stride is not the size of its window");
    settings->padding = options.padding;
    settings->size[AXIS_X] = settings->stride[AXIS_X] = options.size_w;
    settings->size[AXIS_Y] = settings->stride[AXIS_Y] = options.size_h;
    return emit(operation);
}

static bool read_map(const Operation *operation, FlexValue *map) {
    *map = flex_root(operation->view->custom_options, operation->view->custom_options_size);
    return flex_is_map(*map) || FAIL(operation->error, "its options are not a FlexBuffers map");
}

// -1 for what no count can be.
static int32_t count_of(FlexValue value, int32_t fallback) {
    const double number = flex_number(value, fallback);
    return number >= 0 && number <= INT32_MAX ? (int32_t)number : -1;
}

static bool read_volume(FlexValue map, const char *key, int32_t *axes, Error *error) {
    const FlexValue list = flex_get(map, key);
    if (flex_length(list) != 5 || count_of(flex_element(list, 0), 0) != 1 ||
        count_of(flex_element(list, 4), 0) != 1)
        return FAIL(error, "its %s is not [1, D, H, W, 1]", key);
    for (size_t i = 0; i < WINDOW_AXES; i++) axes[i] = count_of(flex_element(list, i + 1), 0);
    return true;
}

// -1 if it is not among the names.
static int position_of(const char *text, const char *const *names, int count) {
    while (count-- > 0)
        if (!strcmp(text, names[count])) break;
    return count;
}

// TFLite's form names its data format. Arm NN's names an activation instead.
bool lower_pool_3d(Operation *operation) {
    static const char *const PADDINGS[] = {"", "SAME", "VALID"};
    static const char *const ACTIVATIONS[] = {"kTfLiteActNone", "kTfLiteActRelu", "kTfLiteActReluN1To1",
                                              "kTfLiteActRelu6"};
    Settings *settings = operation->settings;
    FlexValue map;
    if (!read_map(operation, &map) || !read_volume(map, "ksize", settings->size, operation->error) ||
        !read_volume(map, "strides", settings->stride, operation->error))
        return false;
    settings->padding = position_of(flex_string(flex_get(map, "padding")), PADDINGS, COUNT_OF(PADDINGS));
    const char *activation = flex_string(flex_get(map, "activation"));
    if (*activation) {
        settings->activation = position_of(activation, ACTIVATIONS, COUNT_OF(ACTIVATIONS));
        if (settings->activation < 0) return FAIL(operation->error, "its activation is no clamp");
    } else if (strcmp(flex_string(flex_get(map, "data_format")), "NDHWC") != 0) {
        return FAIL(operation->error, "its data_format is not NDHWC");
    }
    return emit(operation);
}

static float real_option(FlexValue map, const char *key) {
    return (float)flex_number(flex_get(map, key), 0);
}

bool lower_detection(Operation *operation) {
    FlexValue map;
    if (!read_map(operation, &map)) return false;
    const Detection detection = {
        .max_detections = count_of(flex_get(map, "max_detections"), 0),
        .max_classes_per_detection = count_of(flex_get(map, "max_classes_per_detection"), 0),
        .detections_per_class = count_of(flex_get(map, "detections_per_class"), 100),
        .classes = count_of(flex_get(map, "num_classes"), 0),
        .regular_nms = real_option(map, "use_regular_nms") != 0,
        .score_threshold = real_option(map, "nms_score_threshold"),
        .iou_threshold = real_option(map, "nms_iou_threshold"),
        .y_scale = real_option(map, "y_scale"),
        .x_scale = real_option(map, "x_scale"),
        .h_scale = real_option(map, "h_scale"),
        .w_scale = real_option(map, "w_scale"),
    };
    if (detection.max_detections < 0 || detection.max_classes_per_detection < 1 || detection.classes < 1 ||
        (detection.regular_nms && detection.detections_per_class < 1))
        return FAIL(operation->error, "a count in its options is absent or out of range");
    if (!(detection.iou_threshold > 0 && detection.iou_threshold <= 1))
        return FAIL(operation->error, "its nms_iou_threshold is not in (0, 1]");
    Node *node = emit(operation);
    if (node) node->detection = detection;
    return node;
}
