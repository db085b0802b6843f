// The options of every custom operator, which the host hands over unchecked. The model target runs them.
#include "base/maths.h"
#include "exercise.h"
#include "tflite/import.h"

typedef struct {
    const char *name;
    int inputs, outputs;
} Custom;

static const Custom CUSTOMS[] = {{"AveragePool3D", 1, 1},
                                 {"MaxPool3D", 1, 1},
                                 {"Convolution2DTransposeBias", 3, 1},
                                 {"TFLite_Detection_PostProcess", 3, 4}};
static const int32_t TENSORS[] = {0, 1, 2, 3, 4, 5, 6};

static bool view_node(const SubgraphView *view, int index, NodeView *node, Error *error) {
    (void)error;
    *node = *(const NodeView *)view->context;
    node->custom_name = CUSTOMS[index].name;
    node->input_count = CUSTOMS[index].inputs;
    node->output_count = CUSTOMS[index].outputs;
    node->inputs = TENSORS;
    node->outputs = TENSORS + node->input_count;
    return true;
}

static bool view_tensor(const SubgraphView *view, int index, TensorView *tensor, Error *error) {
    (void)view, (void)index, (void)error;
    *tensor = (TensorView){.type = TYPE_F32};
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    NodeView node = {
        .builtin_code = BUILTIN_CUSTOM, .version = 1, .custom_options = data, .custom_options_size = size};
    const SubgraphView view = {&node, COUNT_OF(TENSORS), .node = view_node, .tensor = view_tensor};
    for (int i = 0; i < COUNT_OF(CUSTOMS); i++) {
        Error reason = {0};
        Importer *importer = importer_create(&view, &(ImportRules){.budget = budget_of(1)}, NULL);
        REQUIRE(importer && (importer_add(importer, i, &reason) || *reason.text));
        importer_destroy(importer);
    }
    return 0;
}
