// The three ways to get a delegate: our own functions, TFLite's external delegate loader, and its stable one.
#include "delegate/adapters.h"
#include "delegate/opaque_api.h"
#include "delegate/settings.h"

#include <ablegate.h>
#include <stdlib.h>

// On the heap, as Options is too large for the small stack that a host may have.
static Options *new_options(Error *error) {
    Options *options = malloc(sizeof *options);
    if (options)
        options_init(options);
    else
        error_out_of_memory(error);
    return options;
}

static TfLiteDelegate *create_from_list(TfLiteDelegate *(*create)(const Options *, Error *),
                                        const char *const *list, char *message, size_t message_size) {
    Error error;
    Options *options = new_options(&error);
    TfLiteDelegate *handle =
        options && options_set_list(options, list, &error) ? create(options, &error) : NULL;
    if (!handle) error_publish(&error, CAUSE_BAD_ARGUMENT, message, message_size);
    free(options);
    return handle;
}

TfLiteDelegate *ablegate_delegate_create(const char *const *options, char *error, size_t error_size) {
    return create_from_list(classic_create, options, error, error_size);
}

TfLiteDelegate *ablegate_opaque_delegate_create(const char *const *options, char *error, size_t error_size) {
    return create_from_list(opaque_create, options, error, error_size);
}

void ablegate_delegate_destroy(TfLiteDelegate *delegate) {
    if (!delegate) return;
    Delegate *classic = classic_delegate(delegate);
    delegate_release(classic ? classic : opaque_delegate(delegate));
}

// For a loader that has no way to pass the reason on.
static void log_failure(const Options *options, const Error *error) {
    log_message(options ? options->log_level : LOG_ERROR, LOG_ERROR, "%s", error->text);
}

// The count is a size_t in C++ but an int from Python, which leaves the upper half of its register undefined.
ABLEGATE_API TfLiteDelegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                                           int count, void (*report_error)(const char *)) {
    Error error;
    Options *options = new_options(&error);
    bool valid = options;
    for (int i = 0; valid && i < count; i++) valid = options_set(options, keys[i], values[i], &error);
    TfLiteDelegate *handle = valid ? classic_create(options, &error) : NULL;
    if (!handle && report_error) report_error(error.text);
    if (!handle && !report_error) log_failure(options, &error);
    free(options);
    return handle;
}

ABLEGATE_API void tflite_plugin_destroy_delegate(TfLiteDelegate *delegate) {
    ablegate_delegate_destroy(delegate);
}

// A program that links TFLite statically, as its benchmark tool does, may export none of the opaque
// functions. It accepts a classic delegate in place of an opaque one.
static TfLiteDelegate *stable_create(const void *settings) {
    Error error;
    Options *options = new_options(&error);
    TfLiteDelegate *handle = NULL;
    if (options && options_from_settings(options, settings, &error)) {
        const bool opaque = opaque_find_host();
        if (!opaque)
            log_message(options->log_level, LOG_INFO, "no opaque interface found; using the classic one");
        handle = (opaque ? opaque_create : classic_create)(options, &error);
    }
    if (!handle) log_failure(options, &error);
    free(options);
    return handle;
}

static int stable_errno(TfLiteDelegate *delegate) {
    (void)delegate;
    return 0;
}

typedef struct {
    TfLiteDelegate *(*create)(const void *settings);
    void (*destroy)(TfLiteDelegate *delegate);
    int (*get_errno)(TfLiteDelegate *delegate);
} StablePlugin;

typedef struct {
    const char *abi_version, *name, *version;
    const StablePlugin *plugin;
} StableDelegate;

static const StablePlugin PLUGIN = {stable_create, ablegate_delegate_destroy, stable_errno};
ABLEGATE_API const StableDelegate TFL_TheStableDelegate = {"1.0.0", DELEGATE_NAME, ABLEGATE_VERSION, &PLUGIN};
