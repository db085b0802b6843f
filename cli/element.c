#include "element.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a narrow value is the start of a wide one");

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00, HALF_NAN = 0x7e00, HALF_ONE = 1 << 10 };

typedef union {
    uint64_t bits;
    float f32;
    double f64;
    float parts[2];
} Storage;

Element element_of(const ablegate_tensor *tensor) {
    static const Element elements[] = {
        [ABLEGATE_FLOAT32] = {'f', 4}, [ABLEGATE_FLOAT16] = {'f', 2}, [ABLEGATE_INT8] = {'i', 1},
        [ABLEGATE_UINT8] = {'u', 1},   [ABLEGATE_INT16] = {'i', 2},   [ABLEGATE_INT32] = {'i', 4},
        [ABLEGATE_INT64] = {'i', 8},   [ABLEGATE_BOOL] = {'b', 1},    [ABLEGATE_UINT16] = {'u', 2},
        [ABLEGATE_UINT32] = {'u', 4},  [ABLEGATE_UINT64] = {'u', 8},  [ABLEGATE_COMPLEX64] = {'c', 8},
    };
    return elements[tensor->type];
}

size_t element_count(const ablegate_tensor *tensor) {
    const int size = element_of(tensor).size;
    return size ? tensor->bytes / (size_t)size : 0;
}

static double from_half(uint64_t half) {
    const int exponent = (int)(half >> 10 & 31), fraction = (int)(half % HALF_ONE);
    double magnitude = exponent ? ldexp(HALF_ONE + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
    return half & HALF_SIGN ? -magnitude : magnitude;
}

static uint64_t to_half(double value) {
    if (isnan(value)) return HALF_NAN;
    const uint64_t sign = signbit(value) ? HALF_SIGN : 0;
    if (fabs(value) >= 65520) return sign | HALF_INFINITY;
    // The significand's leading one, and any carry from rounding, add to the exponent field.
    const int exponent = ilogb(fmax(fabs(value), 0x1p-14));
    return sign | (uint64_t)((exponent + 14) * HALF_ONE + rint(ldexp(fabs(value), 10 - exponent)));
}

Number element_get(Element element, const void *data, size_t index) {
    Storage stored = {0};
    memcpy(&stored, (const char *)data + index * (size_t)element.size, (size_t)element.size);
    if (element.kind == 'b') return stored.bits != 0;
    if (element.kind == 'c') return hypotf(stored.parts[0], stored.parts[1]);
    if (element.kind == 'u') return stored.bits;
    if (element.kind == 'i') {
        const int spare = 64 - 8 * element.size;
        return (int64_t)(stored.bits << spare) >> spare;
    }
    return element.size == 2 ? from_half(stored.bits) : element.size == 4 ? stored.f32 : stored.f64;
}

static bool holds_integer(Element element, Number value) {
    const Number span = element.kind == 'b' ? 2 : ldexpl(1, 8 * element.size);
    const Number lowest = element.kind == 'i' ? -span / 2 : 0;
    return value >= lowest && value < lowest + span && value == floorl(value);
}

bool element_set(Element element, void *data, size_t index, Number value) {
    Storage stored = {0};
    if (!element_has_fractions(element)) {
        if (!holds_integer(element, value)) return false;
        stored.bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    } else if (element.size == 2) {
        stored.bits = to_half((double)value);
    } else {
        stored.f32 = (float)value;
    }
    memcpy((char *)data + index * (size_t)element.size, &stored, (size_t)element.size);
    return !isfinite(value) || isfinite(element_get(element, data, index));
}

Label element_label(Element element) {
    if (!element.kind) return (Label){"unsupported"};
    if (element.kind == 'b') return (Label){"bool"};
    if (element.kind == 'c') return (Label){"complex64"};
    Label label;
    const char *family = element.kind == 'f' ? "float" : element.kind == 'i' ? "int" : "uint";
    snprintf(label.text, sizeof label.text, "%s%d", family, 8 * element.size);
    return label;
}

Label array_label(Element element, int rank, const int32_t *shape) {
    Label label = element_label(element);
    char *end = stpcpy(strchr(label.text, 0), " [");
    for (int axis = 0; axis < rank; axis++) end += sprintf(end, axis ? ",%d" : "%d", shape[axis]);
    stpcpy(end, "]");
    return label;
}

Label tensor_label(const ablegate_tensor *tensor) {
    return array_label(element_of(tensor), tensor->rank, tensor->shape);
}
