#include "delegate/opaque_api.h"

#include "base/maths.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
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

// Until TensorFlow 2.17 an operator was called an external registration.
static bool fill_table(void *library) {
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        const char *family = FUNCTIONS[i].family, *name = FUNCTIONS[i].name;
        const bool of_operator = !strcmp(family, "Operator");
        void *function = find(library, of_operator ? "TfLite" : "TfLiteOpaque", family, name);
        if (!function && of_operator) function = find(library, "TfLite", "RegistrationExternal", name);
        if (!function) return false;
        memcpy((char *)&tflite + FUNCTIONS[i].offset, (const void *)&function, sizeof function);
    }
    return true;
}

typedef struct {
    int skip;
    char path[PATH_MAX];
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
static bool search_libraries(void) {
    for (int index = 0;; index++) {
        Search search = {.skip = index};
        if (!dl_iterate_phdr(copy_path, &search)) return false;
        void *library = dlopen(*search.path ? search.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        if (fill_table(library)) return true;
        dlclose(library);
    }
}

bool opaque_find_host(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool found;
    pthread_mutex_lock(&lock);
    const bool result = found = found || search_libraries();
    pthread_mutex_unlock(&lock);
    return result;
}
