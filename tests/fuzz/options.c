// Option strings, in each of the forms that a caller has.
#include "base/options.h"
#include "exercise.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    Options options;
    Error errors[2] = {0};
    options_init(&options);
    REQUIRE(options_set_text(&options, text, &errors[0]) || *errors[0].text);
    REQUIRE(options_set_list(&options, (const char *[]){text, NULL}, &errors[1]) || *errors[1].text);
    REQUIRE(options.threads >= 0 && options.max_memory_mb > 0 && *options.backends[0]);
    REQUIRE(strnlen(options.isa, OPTION_NAME_SIZE) < OPTION_NAME_SIZE);
    REQUIRE(strnlen(options.dot_file, OPTION_VALUE_SIZE) < OPTION_VALUE_SIZE);
    free(text);
    return 0;
}
