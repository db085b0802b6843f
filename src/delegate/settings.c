#include "delegate/settings.h"

#include "base/flatbuffer.h"

#include <stdio.h>

// Field ids, which are not the numbers in configuration.proto.
enum { SETTINGS_XNNPACK = 4, SETTINGS_CPU = 6, SETTINGS_MAX_PARTITIONS = 7, SETTINGS_ARMNN = 15 };
enum { NUM_THREADS };
enum { ARMNN_BACKENDS, ARMNN_FAST_MATH, ARMNN_PARAMETERS };

// Zero and negative numbers mean "not set".
static bool set_count(Options *options, const char *key, FlatTable table, int id, Error *error) {
    const int count = (int)flat_signed(table, id, sizeof(int32_t), 0);
    char text[16];
    snprintf(text, sizeof text, "%d", count);
    return count <= 0 || options_set(options, key, text, error);
}

// From the general to the particular, so that the last word is additional_parameters.
bool options_from_settings(Options *options, const void *settings, Error *error) {
    FlatBuffer buffer;
    const FlatTable root = flat_trusted(&buffer, settings), armnn = flat_table(root, SETTINGS_ARMNN);
    const char *backends = flat_string(armnn, ARMNN_BACKENDS),
               *parameters = flat_string(armnn, ARMNN_PARAMETERS);
    // A writer leaves out a field that is false, so in a table that is there, absence means just that.
    if (armnn.data) options->fast_math = flat_unsigned(armnn, ARMNN_FAST_MATH, 1, false);
    return set_count(options, "number-of-threads", flat_table(root, SETTINGS_XNNPACK), NUM_THREADS, error) &&
           set_count(options, "number-of-threads", flat_table(root, SETTINGS_CPU), NUM_THREADS, error) &&
           set_count(options, "max-delegated-partitions", root, SETTINGS_MAX_PARTITIONS, error) &&
           (!backends || !*backends || options_set(options, "backends", backends, error)) &&
           (!parameters || options_set_text(options, parameters, error)) &&
           (!buffer.broken || FAIL(error, "the settings are malformed"));
}
