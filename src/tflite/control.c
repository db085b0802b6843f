#include "tflite/control.h"

#include "tflite/parameters.h"

#include <string.h>

// The host's structs. Those of IF, WHILE and CALL_ONCE are one or two indices of subgraphs.
// clang-format off
typedef struct { const char *container, *name; } HostHandle;
typedef struct { const char *name; int32_t callee, version; const char *attributes; size_t size; } HostComposite;
typedef struct { int32_t callees[MAX_CALLEES]; uint32_t count; } HostCase;
// clang-format on

// The fields of a file's tables.
enum { HANDLE_CONTAINER, HANDLE_NAME };
enum { COMPOSITE_NAME, COMPOSITE_CALLEE, COMPOSITE_ATTRIBUTES };
enum { CASE_CALLEES };

static OptionsTable table_of(const NodeView *node) {
    switch (node->builtin_code) {
    case BUILTIN_IF: return TABLE_IF;
    case BUILTIN_WHILE: return TABLE_WHILE;
    case BUILTIN_CALL_ONCE: return TABLE_CALL_ONCE;
    case BUILTIN_VAR_HANDLE: return TABLE_VAR_HANDLE;
    case BUILTIN_COMPOSITE: return TABLE_STABLEHLO_COMPOSITE;
    case BUILTIN_CASE: return TABLE_STABLEHLO_CASE;
    default: return NO_TABLE;
    }
}

bool is_control(const NodeView *node) {
    return table_of(node) != NO_TABLE || uses_variable(node);
}

static Name host_name(const char *text) {
    return (Name){text, text ? (int)strlen(text) : 0};
}

// Returns where the callees are listed.
static const int32_t *read_host(const NodeView *node, ControlOptions *options) {
    const HostHandle *handle = node->options;
    const HostComposite *composite = node->options;
    switch (node->builtin_code) {
    case BUILTIN_VAR_HANDLE:
        options->container = host_name(handle->container);
        options->name = host_name(handle->name);
        return NULL;
    case BUILTIN_COMPOSITE:
        options->name = host_name(composite->name);
        options->attributes = (Name){composite->attributes, (int)composite->size};
        return &composite->callee;
    case BUILTIN_CASE: options->callee_count = (int)((const HostCase *)node->options)->count; break;
    }
    return node->options;
}

static Name file_name(const SubgraphView *view, const NodeView *node, int field) {
    Name name = {0};
    name.text = view->table_field(view, node, field, 1, &name.length);
    return name;
}

// The same, or NULL if it has set them itself.
static const int32_t *read_file(const SubgraphView *view, const NodeView *node, ControlOptions *options) {
    const int code = node->builtin_code;
    if (code == BUILTIN_CASE)
        return view->table_field(view, node, CASE_CALLEES, sizeof(int32_t), &options->callee_count);
    if (code == BUILTIN_VAR_HANDLE) {
        options->container = file_name(view, node, HANDLE_CONTAINER);
        options->name = file_name(view, node, HANDLE_NAME);
    } else if (code == BUILTIN_COMPOSITE) {
        options->name = file_name(view, node, COMPOSITE_NAME);
        options->attributes = file_name(view, node, COMPOSITE_ATTRIBUTES);
    }
    for (int i = 0; i < options->callee_count; i++) {
        const int field = code == BUILTIN_COMPOSITE ? COMPOSITE_CALLEE : i;
        const void *callee = view->table_field(view, node, field, sizeof(int32_t), NULL);
        if (callee) memcpy(&options->callees[i], callee, sizeof(int32_t));
    }
    return NULL;
}

bool read_control_options(const SubgraphView *view, const NodeView *node, ControlOptions *options,
                          Error *error) {
    const OptionsTable table = table_of(node);
    *options = (ControlOptions){0};
    if (table == NO_TABLE) return true;
    if (!node->options) return table == TABLE_VAR_HANDLE || FAIL(error, "it has no options");
    if (view->table_field && node->table_type != (int)table)
        return FAIL(error, "its options table is that of another operator");
    options->callee_count = table == TABLE_IF || table == TABLE_WHILE ? 2 : table != TABLE_VAR_HANDLE;
    const int32_t *callees = view->table_field ? read_file(view, node, options) : read_host(node, options);
    const int count = options->callee_count;
    if (table == TABLE_STABLEHLO_CASE && (count < 1 || count > MAX_CALLEES)) {
        options->callee_count = 0;
        return FAIL(error, "it has %d branches, not 1 to %d", count, MAX_CALLEES);
    }
    if (callees) memcpy(options->callees, callees, (size_t)count * sizeof *callees);
    return true;
}
