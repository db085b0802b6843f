// The command's reader of numbers in text, into each type.
#include "text.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { COUNT = 6 };
    char *text = memcpy(calloc(size + 1, 1), data, size);
    (void)looks_like_text(text, size);
    for (ablegate_type type = ABLEGATE_FLOAT32; type <= ABLEGATE_COMPLEX64; type++) {
        ablegate_tensor tensor = {.name = "x", .type = type, .rank = 1, .shape = {COUNT}};
        tensor.bytes = COUNT * (size_t)element_of(&tensor).size;
        void *values = malloc(tensor.bytes);
        (void)text_parse("input", text, size, &tensor, values);
        free(values);
    }
    free(text);
    return 0;
}
