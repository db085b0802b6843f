// What an accelerator needs of LiteRT's binary interface, in its version 1. Every function returns 0 for
// success.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LITERT_OK = 0, LITERT_RUNTIME_FAILURE = 3 };
enum { LITERT_ABI_MAJOR = 1, LITERT_HARDWARE_CPU = 1, LITERT_VALUE_STRING = 8, LITERT_COMPILER_PLUGINS = 0 };

struct TfLiteDelegate;

// A new major version changes the layout of the struct that this opens; a new minor one appends to it.
typedef struct {
    uint16_t size, major, minor, reserved;
} LiteRtHeader;

typedef struct {
    int type;
    const char *string; // or a value of another type
} LiteRtValue;

// The runtime's functions, which it hands to an accelerator.
typedef struct {
    LiteRtHeader header;
    void *unused_1[9];
    int (*get_payloads)(void *model_options, void **payloads);
    int (*find_payload)(void *payloads, const char *identifier, void **payload);
    void *unused_2;
    int (*get_environment_options)(void *environment, void **options);
    int (*get_environment_option)(void *options, int tag, LiteRtValue *value);
    void *unused_3[3];
    int (*wrap_delegate)(struct TfLiteDelegate *delegate, void (*destroy)(struct TfLiteDelegate *),
                         void **wrapper);
} LiteRtRuntime;
_Static_assert(offsetof(LiteRtRuntime, get_payloads) == 80 && sizeof(LiteRtRuntime) == 152,
               "LiteRT's layout");

typedef struct {
    LiteRtHeader header;
    int (*get_name)(const void *self, const char **name);
    int (*get_version)(const void *self, int version[3]);
    int (*get_hardware)(const void *self, int *hardware);
    int (*is_only_on_request)(const void *self, bool *answer); // applied only if its hardware is asked for
    // Runs for each compiled model. Success without a wrapper leaves the model to the next accelerator.
    int (*create_delegate)(const LiteRtRuntime *runtime, void *environment, const void *self,
                           void *model_options, void **wrapper);
    void *metrics[2], *buffer_handlers[17];
} LiteRtAccelerator;
_Static_assert(sizeof(LiteRtAccelerator) == 200, "LiteRT's layout");
