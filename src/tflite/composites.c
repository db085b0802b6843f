#include "tflite/scope.h"
bool lower_composite(Scope *scope, const NodeView *node, const ControlOptions *options) {
    return !scope && !node && !options;
}
