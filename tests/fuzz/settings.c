// TFLiteSettings. A host passes the table without its length, so the delegate has to trust its offsets; here
// the length is supplied, and everything else is the same.
#include "delegate/settings.h"
#include "base/flatbuffer.h"
#include "exercise.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} Input;

FlatTable __wrap_flat_trusted(FlatBuffer *buffer, const Input *input) {
    return flat_root(buffer, input->data, input->size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Options options;
    Error error = {0};
    options_init(&options);
    REQUIRE(options_from_settings(&options, &(Input){data, size}, &error) || *error.text);
    return 0;
}
