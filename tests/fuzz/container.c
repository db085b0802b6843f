// The header of a .litertlm file.
#include "tflite/container.h"
#include "exercise.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Arena arena = {0};
    Container container = {0};
    Error error = {0};
    if (is_container(data, size) && container_read(&container, data, size, &arena, &error)) {
        REQUIRE(container.model);
        for (int i = 0; i < container.count; i++) {
            const Section *section = &container.sections[i];
            REQUIRE(section->bytes >= data && section->size <= size - (size_t)(section->bytes - data));
            REQUIRE(strlen(section->model_type) < size);
        }
    } else {
        REQUIRE(!is_container(data, size) || *error.text);
    }
    arena_free(&arena);
    return 0;
}
