// Tells the files that people mistake for a model from a model that is damaged.
#include "base/maths.h"
#include "tflite/file.h"

#include <string.h>

#define STARTS(text) text, sizeof(text) - 1

static const struct {
    const char *start;
    size_t length;
    const char *description;
} impostors[] = {
    {STARTS("version https://git-lfs"), "a Git LFS pointer; fetch the model itself with `git lfs pull`"},
    {STARTS("PK\3\4"), "a zip archive; unpack it if it holds a .tflite file, or convert the model in it"},
    {STARTS("\0\0PK\3\4"), "a MediaPipe task bundle; unzip it and use a .tflite file from it"},
    {STARTS("\x1f\x8b"), "a gzip archive; unpack it first"},
    {STARTS("\x89HDF"), "an HDF5 (Keras) file; convert it to .tflite first"},
    {STARTS("\x93NUMPY"), "a NumPy array"},
    {STARTS("<!DOCTYPE"), "a web page; download the raw file instead"},
    {STARTS("<!doctype"), "a web page; download the raw file instead"},
    {STARTS("<html"), "a web page; download the raw file instead"},
};

// ONNX has no magic number. It opens with protobuf field 1, a small version, then the tag of a later field.
static bool is_onnx(const uint8_t *bytes, size_t size) {
    return size > 2 && bytes[0] == 0x08 && bytes[1] >= 3 && bytes[1] < 32 && bytes[2] &&
           strchr("\x12\x1a\x22\x28\x32\x3a\x42", bytes[2]);
}

bool file_identify(const uint8_t *bytes, size_t size, Error *error) {
    if (size >= 8 && !memcmp(bytes + 4, "TFL3", 4)) return true;
    if (!size) return FAIL(error, "not a .tflite model: it is empty");
    for (int i = 0; i < COUNT_OF(impostors); i++)
        if (size >= impostors[i].length && !memcmp(bytes, impostors[i].start, impostors[i].length))
            return FAIL(error, "not a .tflite model but %s", impostors[i].description);
    if (is_onnx(bytes, size))
        return FAIL(error, "not a .tflite model but an ONNX one; convert it to .tflite first");
    return FAIL(error, "not a .tflite model: it lacks the identifier TFL3");
}
