// `ablegate run`
#include "commands.h"
#include "fail.h"
#include "inputs.h"
#include "json.h"
#include "npy.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { VALUES_SHOWN = 8 };

// Of the values as stored, leaving out NaNs.
typedef struct {
    size_t count, nans, argmax;
    Number min, max, mean;
} Summary;

static Summary summarise(const ablegate_tensor *tensor) {
    Summary summary = {.count = element_count(tensor), .min = NAN, .max = NAN};
    Number sum = 0;
    for (size_t i = 0; i < summary.count; i++) {
        const Number value = element_get(element_of(tensor), tensor->data, i);
        if (isnan(value)) {
            summary.nans++;
            continue;
        }
        if (!(value <= summary.max)) summary.argmax = i;
        summary.min = fminl(summary.min, value);
        summary.max = fmaxl(summary.max, value);
        sum += value;
    }
    summary.mean = summary.count > summary.nans ? sum / (summary.count - summary.nans) : NAN;
    return summary;
}

static void print_output(int index, const ablegate_tensor *tensor) {
    const Summary summary = summarise(tensor);
    const Element element = element_of(tensor);
    const int digits = element_has_fractions(element) ? 6 : 20;
    printf("output %d '%s': %s\n", index, tensor->name, tensor_label(tensor).text);
    if (!summary.count) return;
    printf("  min %.*Lg, max %.*Lg at %zu, mean %Lg", digits, summary.min, digits, summary.max,
           summary.argmax, summary.mean);
    if (summary.nans) printf(", %zu NaN", summary.nans);
    printf("\n ");
    for (size_t i = 0; i < summary.count && i < VALUES_SHOWN; i++)
        printf(" %.*Lg", digits, element_get(element, tensor->data, i));
    puts(summary.count > VALUES_SHOWN ? " ..." : "");
}

static void write_json(const ablegate_session *session) {
    json_open(NULL, '{');
    json_open("outputs", '[');
    const ablegate_tensor *tensor;
    for (int index = 0; (tensor = ablegate_output(session, index)); index++) {
        const Summary summary = summarise(tensor);
        json_open(NULL, '{');
        json_tensor_fields(tensor);
        json_number("min", summary.min);
        json_number("max", summary.max);
        json_number("argmax", isnan(summary.max) ? NAN : (Number)summary.argmax);
        json_number("mean", summary.mean);
        json_number("nans", summary.nans);
        json_open("first_values", '[');
        for (size_t i = 0; i < summary.count && i < VALUES_SHOWN; i++)
            json_number(NULL, element_get(element_of(tensor), tensor->data, i));
        json_close(']');
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

static bool make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdir(path, 0777) && errno != EEXIST) return FAIL("cannot create %s: %s", path, strerror(errno));
        *slash = '/';
    }
    return true;
}

static bool write_outputs(const ablegate_session *session, const char *directory) {
    const ablegate_tensor *tensor;
    for (int index = 0; (tensor = ablegate_output(session, index)); index++) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/output_%d.npy", *directory ? directory : ".", index) >= PATH_MAX)
            return FAIL("the name of the output folder is too long");
        if (!make_parents(path) || !npy_write(path, tensor)) return false;
    }
    return true;
}

bool command_run(const Arguments *arguments, Loaded *loaded) {
    if (!open_model(arguments, loaded) || !open_session(arguments, loaded) ||
        !inputs_load(loaded->session, arguments) || !succeeded(loaded, ablegate_run(loaded->session)))
        return false;
    const ablegate_session *session = loaded->session;
    if (arguments->output_directory && !write_outputs(session, arguments->output_directory)) return false;
    if (arguments->json)
        write_json(session);
    else
        for (int i = 0; ablegate_output(session, i); i++) print_output(i, ablegate_output(session, i));
    return true;
}
