#include "delegate/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool host_resize(const Host *host, int tensor, const Shape *shape, Error *error) {
    const size_t bytes = sizeof(int32_t) * (size_t)shape->rank;
    TfLiteIntArray *dims = malloc(sizeof *dims + bytes);
    if (!dims) return OUT_OF_MEMORY(error);
    dims->size = shape->rank;
    memcpy(dims->data, shape->dim, bytes);
    return host->calls->resize(host->context, tensor, dims) ||
           FAIL(error, "tensor %d cannot be resized to %s", tensor, shape_text(shape).text);
}

// Python joins the reports with nothing between them, hence the newline.
void host_report(const Host *host, const Error *error) {
    char line[sizeof error->text + sizeof "ablegate: \n"];
    snprintf(line, sizeof line, "ablegate: %s\n", error->text);
    host->calls->report(host->context, line);
}
