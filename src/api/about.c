// What the library says of itself: its version, its options and the GPUs that it sees.
#include "backends/backend.h"
#include "base/options.h"

#include <ablegate.h>

const char *ablegate_version(void) {
    return ABLEGATE_VERSION;
}

_Static_assert(sizeof(ablegate_option) == sizeof(OptionText), "the two have the same members");

const ablegate_option *ablegate_option_at(int index) {
    return (const ablegate_option *)option_text(index);
}

bool ablegate_gpu_name(int index, char *name, size_t size) {
    return gpu_name(index, name, size);
}

_Static_assert((int)ABLEGATE_BAD_MODEL == CAUSE_BAD_MODEL && (int)ABLEGATE_CANCELLED == CAUSE_CANCELLED,
               "the same order");

ablegate_error_code ablegate_last_error_code(void) {
    return (ablegate_error_code)published_cause();
}
