// The command's reader of .npy files.
#include "npy.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *bytes = memcpy(calloc(size + 1, 1), data, size); // the command ends every file with a 0
    Npy npy;
    if (npy_parse("input", bytes, size, &npy))
        for (size_t i = 0; i < npy.count; i++)
            element_set((Element){'i', 4}, &(int32_t){0}, 0, npy_get(&npy, i));
    free(bytes);
    return 0;
}
