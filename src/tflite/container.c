#include "tflite/container.h"

#include "base/flatbuffer.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { VERSION_AT = 8, HEADER_END_AT = 24, HEADER_AT = 32, MAJOR_VERSION = 1, WORD = 4 };
enum { MAX_SECTIONS = 1024, MAX_ITEMS = 1024 };

// Field numbers and enumerators in the header's schema.
enum { HEADER_SECTIONS = 1 };
enum { SECTIONS_OBJECTS };
enum { SECTION_ITEMS, SECTION_BEGIN, SECTION_END, SECTION_KIND };
enum { ITEM_KEY, ITEM_VALUE_TYPE, ITEM_VALUE };
enum { STRING_VALUE };
enum { VALUE_IS_STRING = 9, KIND_TFLITE = 3 };

bool is_container(const uint8_t *bytes, size_t size) {
    return size >= VERSION_AT && !memcmp(bytes, "LITERTLM", VERSION_AT);
}

static bool cut_short(uint64_t needed, size_t size, Error *error) {
    return FAIL(error, "the .litertlm file is damaged or cut short: it needs %" PRIu64 " bytes, and has %zu",
                needed, size);
}

static const char *read_model_type(FlatTable section) {
    const FlatVector items = flat_vector(section, SECTION_ITEMS, WORD);
    for (uint32_t i = 0; i < items.count && i < MAX_ITEMS; i++) {
        const FlatTable item = flat_element(items, i);
        const char *key = flat_string(item, ITEM_KEY);
        if (!key || strcmp(key, "model_type") != 0 ||
            flat_unsigned(item, ITEM_VALUE_TYPE, 1, 0) != VALUE_IS_STRING)
            continue;
        const char *value = flat_string(flat_table(item, ITEM_VALUE), STRING_VALUE);
        if (value) return value;
    }
    return "";
}

static bool read_section(Section *section, FlatTable table, const uint8_t *bytes, size_t size, Error *error) {
    const uint64_t begin = flat_unsigned(table, SECTION_BEGIN, 8, 0),
                   end = flat_unsigned(table, SECTION_END, 8, 0);
    if (end > size) return cut_short(end, size, error);
    if (begin > end) return FAIL(error, "the .litertlm file is damaged: a section ends before it begins");
    *section = (Section){(int)flat_unsigned(table, SECTION_KIND, 1, 0), read_model_type(table), bytes + begin,
                         (size_t)(end - begin)};
    return true;
}

// Early files give the type in capitals, or give none.
static const Section *find_model(const Container *container, const char *type) {
    for (const Section *section = container->sections; section < container->sections + container->count;
         section++)
        if (section->kind == KIND_TFLITE && !strcasecmp(section->model_type, type)) return section;
    return NULL;
}

static bool open_header(FlatBuffer *flat, const uint8_t *bytes, size_t size, FlatTable *header,
                        Error *error) {
    uint32_t major = 0;
    uint64_t end = 0;
    if (size < HEADER_AT) return cut_short(HEADER_AT, size, error);
    memcpy(&major, bytes + VERSION_AT, sizeof major);
    memcpy(&end, bytes + HEADER_END_AT, sizeof end);
    if (major != MAJOR_VERSION)
        return FAIL(error, "the .litertlm file has version %" PRIu32 ", not %d", major, MAJOR_VERSION);
    if (end > size) return cut_short(end, size, error);
    *header = flat_root(flat, bytes + HEADER_AT, end > HEADER_AT ? (size_t)end - HEADER_AT : 0);
    return true;
}

bool container_read(Container *container, const uint8_t *bytes, size_t size, Arena *arena, Error *error) {
    FlatBuffer flat;
    FlatTable header;
    if (!open_header(&flat, bytes, size, &header, error)) return false;
    const FlatVector tables = flat_vector(flat_table(header, HEADER_SECTIONS), SECTIONS_OBJECTS, WORD);
    if (tables.count > MAX_SECTIONS)
        return FAIL(error, "the .litertlm file has more than %d sections", MAX_SECTIONS);
    container->sections = ARENA_NEW(arena, Section, tables.count);
    if (!container->sections) return OUT_OF_MEMORY(error);
    container->count = (int)tables.count;
    for (uint32_t i = 0; i < tables.count; i++)
        if (!read_section(&container->sections[i], flat_element(tables, i), bytes, size, error)) return false;
    if (flat.broken) return FAIL(error, "the .litertlm file is damaged: an offset points outside its header");

    container->model = find_model(container, "tf_lite_prefill_decode");
    if (!container->model) container->model = find_model(container, "");
    if (!container->model) return FAIL(error, "the .litertlm file holds no model for prefill and decode");
    return (container->model->bytes - bytes) % WORD == 0 ||
           FAIL(error, "the .litertlm file is damaged: its model is not aligned");
}
