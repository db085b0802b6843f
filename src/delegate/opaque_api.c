#include "delegate/opaque_api.h"

#include "base/lock.h"
#include "base/maths.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

OpaqueApi tflite;

static const struct {
    const char *family, *name;
    size_t offset;
} FUNCTIONS[] = {
#define LIST(result, family, name, parameters) {#family, #name, offsetof(OpaqueApi, family##name)},
    OPAQUE_FUNCTIONS(LIST)
#undef LIST
};

static void *find(void *library, const char *prefix, const char *family, const char *name) {
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s%s", prefix, family, name);
    return dlsym(library, symbol);
}

// Until TensorFlow 2.17 an operator was called an external registration. Before 2.14 no other
// subgraph could be reached.
static bool fill_table(OpaqueApi *table, void *library) {
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        const char *family = FUNCTIONS[i].family, *name = FUNCTIONS[i].name;
        const bool of_operator = !strcmp(family, "Operator");
        void *function = find(library, of_operator ? "TfLite" : "TfLiteOpaque", family, name);
        if (!function && of_operator) function = find(library, "TfLite", "RegistrationExternal", name);
        if (!function && !strstr(name, "SubgraphContext")) return false;
        memcpy((char *)table + FUNCTIONS[i].offset, (const void *)&function, sizeof function);
    }
    return true;
}

typedef struct {
    int skip;
    char path[2048];
} Search;

static int copy_path(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    Search *search = context;
    if (search->skip-- > 0) return 0;
    snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return 1;
}

// A host that was opened with RTLD_LOCAL, as ctypes does, shows its symbols only through its own handle.
// Opening it from inside dl_iterate_phdr could deadlock with another thread's dlopen, hence one walk for each
// library.
static bool search_libraries(OpaqueApi *table) {
    for (int index = 0;; index++) {
        Search search = {.skip = index};
        if (!dl_iterate_phdr(copy_path, &search)) return false;
        void *library = dlopen(*search.path ? search.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        if (fill_table(table, library)) return true;
        dlclose(library);
    }
}

bool opaque_find_host(void) {
    static atomic_bool found;
    OpaqueApi table;
    if (found || !search_libraries(&table)) return found;
    shared_lock();
    if (!found) tflite = table;
    found = true;
    shared_unlock();
    return true;
}
