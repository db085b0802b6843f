#include "delegate/module.h"

#include "base/lock.h"
#include "base/maths.h"

#include <stdlib.h>

// The host never says that it has offered its last subgraph, so this many unused modules are kept.
enum { MOST_LINGERING = 8 };

typedef struct Callee {
    struct Callee *next;
    const void *context;
    Calling calling;
} Callee;

void modules_free(Module *list) {
    for (Module *next = NULL; list; list = next) {
        next = list->next;
        variables_release(list->variables);
        arena_free(&list->names.arena);
        arena_free(&list->arena);
        free(list);
    }
}

static void remove_module(Module **link) {
    Module *module = *link;
    *link = module->next;
    module->next = NULL;
    modules_free(module);
}

// An unused module whose main subgraph is offered again is that of an interpreter that has gone.
static Module *find(Module **link, const void *main, bool is_main) {
    for (int lingering = 0; *link;) {
        Module *module = *link;
        const bool matches = main && module->main == main;
        if (matches && (module->users || !is_main)) return module;
        if (!module->users && (matches || ++lingering >= MOST_LINGERING))
            remove_module(link);
        else
            link = &module->next;
    }
    return NULL;
}

Module *module_open(Module **list, const Host *host) {
    void *main = NULL;
    if (host->calls->acquire(host->context, 0, &main)) host->calls->release(host->context, 0);
    shared_lock();
    Module *module = find(list, main, main == host->context);
    if (!module && (module = calloc(1, sizeof *module))) {
        module->main = main;
        module->next = *list;
        *list = module;
    }
    if (module) module->users++;
    shared_unlock();
    return module;
}

void module_retain(Module *module) {
    shared_lock();
    module->users++;
    shared_unlock();
}

void module_release(Module **list, Module *module, bool lingers) {
    if (!module) return;
    shared_lock();
    if (!--module->users && !lingers) {
        while (*list != module) list = &(*list)->next;
        remove_module(list);
    }
    shared_unlock();
}

static Callee *find_callee(const Module *module, const void *context) {
    Callee *callee = module->callees;
    while (callee && callee->context != context) callee = callee->next;
    return callee;
}

bool module_note_call(Module *module, const void *context, Calling calling) {
    Callee *callee = find_callee(module, context);
    if (!callee) {
        callee = arena_copy(&module->arena, &(Callee){module->callees, context, calling}, sizeof *callee);
        if (!callee) return false;
        module->callees = callee;
    }
    callee->calling = MAX(callee->calling, calling);
    return true;
}

Calling module_calling(const Module *module, const void *context) {
    const Callee *callee = find_callee(module, context);
    return !module->main ? LOOP_PART : callee && context != module->main ? callee->calling : ENTRY;
}
