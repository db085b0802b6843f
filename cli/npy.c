#include "npy.h"

#include "fail.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = 6, LENGTH_OFFSET = 8, HEADER_ALIGNMENT = 64 };

bool npy_has_magic(const char *bytes, size_t size) {
    return size >= MAGIC_SIZE && !memcmp(bytes, MAGIC, MAGIC_SIZE);
}

// The header is a Python dictionary. Returns the text from the key's value on, or "" without the key.
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    if (!found) return "";
    found += strlen(key);
    return found + strspn(found, "'\": ");
}

static bool parse_type(const char *path, const char *text, Npy *npy) {
    const int length = (int)strcspn(text, "'\"");
    if (length == 3 && strchr("<>|=", text[0]) && strchr("fiub", text[1])) {
        const char *sizes = text[1] == 'b' ? "1" : text[1] == 'f' ? "248" : "1248";
        npy->element = (Element){text[1], text[2] - '0'};
        npy->big_endian = text[0] == '>';
        if (strchr(sizes, text[2])) return true;
    }
    if (*text == '[') return FAIL("%s holds a structured array; save one field of it", path);
    return FAIL("%s has the NumPy type '%.*s'; expected floats, integers or booleans", path,
                length < 16 ? length : 16, text);
}

static bool parse_shape(const char *path, const char *text, Npy *npy) {
    if (*text != '(') return FAIL("%s is damaged: its header has no shape", path);
    npy->count = 1;
    for (text += 1 + strspn(text + 1, " "); *text != ')'; text += strspn(text, "L, ")) {
        char *end;
        const long long extent = strtoll(text, &end, 10);
        if (end == text || extent < 0 || extent > INT32_MAX ||
            __builtin_mul_overflow(npy->count, extent, &npy->count))
            return FAIL("%s is damaged: its shape is not valid", path);
        if (npy->rank == ABLEGATE_MAX_RANK)
            return FAIL("%s has more than %d dimensions", path, ABLEGATE_MAX_RANK);
        npy->shape[npy->rank++] = (int32_t)extent;
        text = end;
    }
    return true;
}

bool npy_parse(const char *path, const char *bytes, size_t size, Npy *npy) {
    *npy = (Npy){0};
    if (!npy_has_magic(bytes, size)) return FAIL("%s is not a .npy file", path);
    if (size < LENGTH_OFFSET + sizeof(uint32_t)) return FAIL("%s is cut short in its header", path);
    const int version = bytes[MAGIC_SIZE];
    if (version < 1 || version > 3) return FAIL("%s has the unknown .npy version %d", path, version);

    const Element length_type = {'u', version == 1 ? 2 : 4};
    const size_t length = (size_t)element_get(length_type, bytes + LENGTH_OFFSET, 0);
    const size_t start = LENGTH_OFFSET + (size_t)length_type.size;
    if (length > size - start) return FAIL("%s is cut short in its header", path);

    char *header = memcpy(allocate(length + 1, 1), bytes + start, length);
    npy->fortran_order = *value_of(header, "fortran_order") == 'T';
    const bool parsed =
        parse_type(path, value_of(header, "descr"), npy) && parse_shape(path, value_of(header, "shape"), npy);
    free(header);
    if (!parsed) return false;

    npy->data = bytes + start + length;
    const size_t present = (size - start - length) / (size_t)npy->element.size;
    return present >= npy->count ||
           FAIL("%s is cut short: it holds %zu of its %zu values", path, present, npy->count);
}

static size_t column_major_index(const Npy *npy, size_t row_major) {
    size_t index = 0;
    for (int axis = npy->rank - 1; axis >= 0; axis--) {
        const size_t extent = (size_t)npy->shape[axis];
        index = index * extent + row_major % extent;
        row_major /= extent;
    }
    return index;
}

Number npy_get(const Npy *npy, size_t index) {
    if (npy->fortran_order) index = column_major_index(npy, index);
    if (!npy->big_endian) return element_get(npy->element, npy->data, index);
    const size_t size = (size_t)npy->element.size;
    char reversed[sizeof(uint64_t)];
    for (size_t i = 0; i < size; i++) reversed[i] = npy->data[(index + 1) * size - 1 - i];
    return element_get(npy->element, reversed, 0);
}

static void write_header(FILE *file, const ablegate_tensor *tensor) {
    const Element element = element_of(tensor);
    char text[256];
    int used =
        sprintf(text, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (", element.kind, element.size);
    for (int axis = 0; axis < tensor->rank; axis++) used += sprintf(text + used, "%d,", tensor->shape[axis]);
    used += sprintf(text + used, ")}");
    // Spaces and a newline pad the header so that the values are aligned.
    const int start = LENGTH_OFFSET + 2;
    const int length = ((start + used) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - start;
    fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, length % 256, length / 256, length - 1, text);
}

bool npy_write(const char *path, const ablegate_tensor *tensor) {
    FILE *file = fopen(path, "wb");
    if (!file) return FAIL("cannot write %s: %s", path, strerror(errno));
    write_header(file, tensor);
    fwrite(tensor->data, 1, tensor->bytes, file);
    const bool written = !ferror(file);
    return (!fclose(file) && written) || FAIL("cannot write %s: %s", path, strerror(errno));
}
