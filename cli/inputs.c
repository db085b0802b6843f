#include "inputs.h"

#include "fail.h"
#include "npy.h"
#include "text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *path;
    char *bytes; // followed by a 0
    size_t size;
} File;

static int count_inputs(const ablegate_session *session) {
    int count = 0;
    while (ablegate_input(session, count)) count++;
    return count;
}

static bool resize(ablegate_session *session, int index, const int32_t *shape, int rank) {
    return ablegate_resize_input(session, index, shape, rank) || FAIL("%s", ablegate_last_error(session));
}

// By name, or else by index; -1 if there is none.
static int find_input(const ablegate_session *session, const char *name, size_t length) {
    const ablegate_tensor *input;
    for (int i = 0; (input = ablegate_input(session, i)); i++)
        if (strlen(input->name) == length && !strncmp(input->name, name, length)) return i;
    char *end;
    const long index = strtol(name, &end, 10);
    return length && end == name + length && index >= 0 && index < count_inputs(session) ? (int)index : -1;
}

// An unnamed shape is for the input at its own position among the flags.
static bool apply_shape(ablegate_session *session, const char *flag, int position) {
    const char *equals = strrchr(flag, '=');
    const int index = equals ? find_input(session, flag, (size_t)(equals - flag)) : position;
    if (index < 0)
        return FAIL("--shape %s: the model has no such input; `ablegate inspect` lists them", flag);
    int32_t shape[ABLEGATE_MAX_RANK];
    int rank = 0;
    for (const char *text = equals ? equals + 1 : flag; *text; text += *text == ',' || *text == 'x') {
        char *end;
        const long long extent = strtoll(text, &end, 10);
        if (end == text || extent < 0 || extent > INT32_MAX || rank == ABLEGATE_MAX_RANK)
            return FAIL("--shape %s: expected up to %d dimensions, as in 1,224,224,3", flag,
                        ABLEGATE_MAX_RANK);
        shape[rank++] = (int32_t)extent;
        text = end;
    }
    return resize(session, index, shape, rank);
}

static void *bind_new_buffer(ablegate_session *session, int index) {
    const size_t bytes = ablegate_input(session, index)->bytes;
    void *data = allocate(bytes, 1);
    ablegate_bind_input(session, index, data, bytes);
    return data;
}

// SplitMix64, scaled to [0, 1).
static double next_fraction(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return ldexp((double)((bits ^ bits >> 31) >> 40), -24);
}

// Narrow integers fill their type. Wide ones are usually indices or masks, for which 0 and 1 are safe.
static void fill_seeded(const ablegate_tensor *tensor, void *data, uint64_t *state) {
    const Element element = element_of(tensor);
    const bool narrow = element.kind != 'b' && element.size <= 2;
    const double span = narrow ? ldexp(1, 8 * element.size) : 2;
    const double lowest = narrow && element.kind == 'i' ? -span / 2 : 0;
    for (size_t i = 0; i < element_count(tensor); i++) {
        const double fraction = next_fraction(state);
        element_set(element, data, i,
                    element_has_fractions(element) ? fraction : lowest + floor(fraction * span));
    }
}

// Reads until the end rather than by size, so that a pipe works too.
static bool read_file(File *file) {
    FILE *stream = fopen(file->path, "rb");
    if (!stream) return FAIL("cannot read %s: %s", file->path, strerror(errno));
    size_t capacity = 1 << 15;
    do {
        capacity *= 2;
        file->bytes = reallocate(file->bytes, capacity + 1, 1);
        file->size += fread(file->bytes + file->size, 1, capacity - file->size, stream);
    } while (file->size == capacity);
    file->bytes[file->size] = 0;
    const bool read = !ferror(stream) || FAIL("cannot read %s: %s", file->path, strerror(errno));
    fclose(stream);
    return read;
}

// Whether the shapes differ at most in dimensions of size 1, or the array is the tensor flattened.
static bool same_layout(const Npy *npy, const ablegate_tensor *tensor) {
    if (npy->count != element_count(tensor)) return false;
    for (int i = 0, k = 0; npy->rank > 1 && i < npy->rank; i++) {
        if (npy->shape[i] == 1) continue;
        while (k < tensor->rank && tensor->shape[k] == 1) k++;
        if (k == tensor->rank || tensor->shape[k++] != npy->shape[i]) return false;
    }
    return true;
}

static bool fits_dynamic_axes(const Npy *npy, const ablegate_tensor *tensor) {
    if (npy->rank != tensor->rank) return false;
    for (int axis = 0; axis < npy->rank; axis++)
        if (npy->shape[axis] != tensor->shape[axis] && !(tensor->dynamic_axes >> axis & 1)) return false;
    return true;
}

static bool load_npy(ablegate_session *session, int index, const File *file) {
    Npy npy;
    if (!npy_parse(file->path, file->bytes, file->size, &npy)) return false;
    const ablegate_tensor *tensor = ablegate_input(session, index);
    const Element element = element_of(tensor);
    // Between floats and integers there is usually a scaling, which only the user knows.
    const bool same_kind = element_has_fractions(npy.element) == element_has_fractions(element);
    if (same_kind && fits_dynamic_axes(&npy, tensor) && !resize(session, index, npy.shape, npy.rank))
        return false;
    if (!same_kind || !same_layout(&npy, tensor))
        return FAIL("%s holds %s, but input '%s' is %s%s", file->path,
                    array_label(npy.element, npy.rank, npy.shape).text, tensor->name,
                    tensor_label(tensor).text, same_kind ? " (--shape resizes an input)" : "");
    void *data = bind_new_buffer(session, index);
    for (size_t i = 0; i < npy.count; i++)
        if (!element_set(element, data, i, npy_get(&npy, i)))
            return FAIL("%s holds %.19Lg, which does not fit input '%s', %s", file->path, npy_get(&npy, i),
                        tensor->name, tensor_label(tensor).text);
    return true;
}

static bool load_raw(const File *file, const ablegate_tensor *tensor, void *data) {
    if (file->size != tensor->bytes)
        return FAIL("%s has %zu bytes of raw data, but input '%s' is %s and needs %zu", file->path,
                    file->size, tensor->name, tensor_label(tensor).text, tensor->bytes);
    memcpy(data, file->bytes, file->size);
    return true;
}

static bool has_extension(const File *file, const char *extension) {
    const char *dot = strrchr(file->path, '.');
    return dot && !strcasecmp(dot, extension);
}

static bool is_text(const File *file) {
    if (has_extension(file, ".bin") || has_extension(file, ".raw")) return false;
    return has_extension(file, ".txt") || has_extension(file, ".csv") || has_extension(file, ".tsv") ||
           looks_like_text(file->bytes, file->size);
}

// What the file is, if that is something to decode first.
static const char *encoded_kind(const File *file) {
    if (file->size < 12) return NULL;
    if (!memcmp(file->bytes, "\x89PNG\r\n", 6)) return "a PNG image";
    if (!memcmp(file->bytes, "\xff\xd8\xff", 3)) return "a JPEG image";
    if (!memcmp(file->bytes, "RIFF", 4) && !memcmp(file->bytes + 8, "WAVE", 4)) return "a WAV file";
    return NULL;
}

static bool load_contents(ablegate_session *session, int index, const File *file) {
    if (npy_has_magic(file->bytes, file->size) || has_extension(file, ".npy"))
        return load_npy(session, index, file);
    if (has_extension(file, ".npz")) return FAIL("%s is an archive; unzip it into .npy files", file->path);
    const ablegate_tensor *tensor = ablegate_input(session, index);
    const char *kind = file->size == tensor->bytes ? NULL : encoded_kind(file);
    if (kind)
        return FAIL(
            "%s is %s, which this command does not decode; save it as a .npy file of %s, or give it to "
            "`python -m ablegate -i`",
            file->path, kind, tensor_label(tensor).text);
    void *data = bind_new_buffer(session, index);
    return is_text(file) ? text_parse(file->path, file->bytes, file->size, tensor, data)
                         : load_raw(file, tensor, data);
}

static bool load_file(ablegate_session *session, int index, const char *path) {
    File file = {.path = path};
    const bool loaded = read_file(&file) && load_contents(session, index, &file);
    free(file.bytes);
    return loaded;
}

// Planning is normally part of the first run, but a model past the limits is refused before gigabytes are
// made.
static bool worth_filling(ablegate_session *session) {
    double bytes = 0;
    for (int i = 0; ablegate_input(session, i); i++) bytes += (double)ablegate_input(session, i)->bytes;
    return bytes < 64e6 || ablegate_plan(session) || FAIL("%s", ablegate_last_error(session));
}

bool inputs_load(ablegate_session *session, const Arguments *arguments) {
    const int count = count_inputs(session), files = arguments->inputs.count;
    if (files && files != count)
        return FAIL("the model takes %d input%s, but --input was given %d time%s", count,
                    count == 1 ? "" : "s", files, files == 1 ? "" : "s");
    for (int i = 0; i < arguments->shapes.count; i++)
        if (!apply_shape(session, arguments->shapes.items[i], i)) return false;
    if (!files && !worth_filling(session)) return false;
    uint64_t state = arguments->seed;
    for (int i = 0; i < count; i++) {
        if (!files)
            fill_seeded(ablegate_input(session, i), bind_new_buffer(session, i), &state);
        else if (!load_file(session, i, arguments->inputs.items[i]))
            return false;
    }
    return true;
}

void inputs_free(ablegate_session *session) {
    for (int i = 0; ablegate_input(session, i); i++) free((void *)ablegate_input(session, i)->data);
}
