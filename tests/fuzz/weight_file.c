// A file of packed weights. docs/weights.md has the format.
#include "base/digest.h"
#include "exercise.h"
#include "weights/file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { COUNT_AT = 6, CHECKSUM_AT = 7, HEADER = 8, ENTRY = 4, KEY = 0, SIZE = 2 }; // in words of 8 bytes

// No mutation would get past the directory's checksum. Returns the number of entries.
static size_t mend_checksum(uint64_t *words, size_t count) {
    if (count < HEADER || words[COUNT_AT] > (count - HEADER) / ENTRY) return 0;
    words[CHECKSUM_AT] = digest_bytes(digest_bytes(0, words, CHECKSUM_AT * sizeof *words), words + HEADER,
                                      words[COUNT_AT] * ENTRY * sizeof *words);
    return words[COUNT_AT];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint64_t *words = memcpy(malloc(size + 1), data, size);
    const size_t entries = mend_checksum(words, size / sizeof *words);
    const int descriptor = memfd_create("weights", 0);
    REQUIRE(write(descriptor, words, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);

    WeightFile file = {0};
    Error error = {0};
    REQUIRE(weight_file_open(&file, path, "portable", false, &error) || (*error.text && !file.count));
    for (size_t i = 0; i < entries && file.count; i++) {
        const uint64_t *entry = words + HEADER + i * ENTRY;
        const char *fault = NULL;
        // The size that is asked for comes from a plan, so it is never absurd.
        const char *weight = weight_file_find(&file, entry[KEY], (uint32_t)entry[SIZE], &fault);
        REQUIRE(weight ? weight + weight_room(entry[SIZE]) <= file.cache.whole.start + size : fault != NULL);
    }
    weight_file_close(&file);
    close(descriptor);
    free(words);
    return 0;
}
