// Reads an operator's options, from the host's parameter struct or from the file's table.
#include "tflite/operators.h"

#include <string.h>

enum { HOST_LIST_LENGTH = 8 };

static bool read_list_option(const SubgraphView *view, const NodeView *node, const Option *option,
                             Shape *list, Error *error) {
    const char *values;
    if (view->table_field) {
        values = view->table_field(view, node, option->field, 0, &list->rank);
        if (!values) list->rank = 0;
    } else {
        values = (const char *)node->options + option->host_offset;
        memcpy(&list->rank, values + HOST_LIST_LENGTH * sizeof(int32_t), sizeof list->rank);
    }
    if (list->rank < 0 || list->rank > MAX_RANK)
        return FAIL(error, "its options list %d dimensions, which is more than %d", list->rank, MAX_RANK);
    if (list->rank) memcpy(list->dim, values, (size_t)list->rank * sizeof(int32_t));
    return true;
}

static void read_scalar(const SubgraphView *view, const NodeView *node, const Option *option, void *setting) {
    const bool in_file = view->table_field;
    const int size = option->kind == OPTION_WORD || (option->kind != OPTION_FLAG && !in_file) ? 4 : 1;
    int unused;
    const uint8_t *stored = in_file ? view->table_field(view, node, option->field, size, &unused)
                                    : (const uint8_t *)node->options + option->host_offset;
    int32_t value = option->fallback;
    if (stored && size == 4) memcpy(&value, stored, sizeof value);
    if (stored && size == 1) value = option->kind == OPTION_FLAG ? *stored != 0 : *stored;
    if (in_file && option->kind == OPTION_ENUM_UP) value++;
    memcpy(setting, &value, sizeof value);
}

bool read_options(const SubgraphView *view, const NodeView *node, const Operator *row, Settings *settings,
                  Error *error) {
    *settings = (Settings){.size = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    if (!row->options || !node->options) return true;
    for (const Option *option = row->options; option->kind != OPTION_END; option++) {
        void *setting = (char *)settings + option->setting;
        if (node->version < option->since && !view->table_field) continue;
        if (option->kind != OPTION_LIST)
            read_scalar(view, node, option, setting);
        else if (!read_list_option(view, node, option, setting, error))
            return false;
    }
    return true;
}
