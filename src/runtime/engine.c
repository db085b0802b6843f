#include "base/maths.h"
#include "runtime/plan.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const Backend *const BACKENDS[] = {&CPU_ACC, &CPU_REF};

static bool open_backend(Engine *engine, const char *name, Error *error) {
    for (int i = 0; i < COUNT_OF(BACKENDS); i++) {
        const Backend *backend = BACKENDS[i];
        if (strcmp(backend->name, name) != 0) continue;
        if (backend->open && !backend->open(&engine->options, &engine->devices[engine->backend_count], error))
            return false;
        engine->backends[engine->backend_count++] = backend;
        return true;
    }
    return FAIL(error, "the backend %s is not available", name);
}

Engine *engine_create(const Options *options, Error *error) {
    Engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        error_set(error, "out of memory");
        return NULL;
    }
    engine->options = *options;
    error_set(error, "no backend was named");
    // The list is one of preferences, so a backend that this machine lacks is passed over.
    for (int i = 0; i < MAX_BACKENDS && options->backends[i][0]; i++)
        open_backend(engine, options->backends[i], error);
    if (engine->backend_count) return engine;
    engine_destroy(engine);
    return NULL;
}

void engine_destroy(Engine *engine) {
    if (!engine) return;
    for (Loan *loan = engine->loans, *next = NULL; loan; loan = next) {
        next = loan->next;
        pool_destroy(loan->pool);
        free(loan);
    }
    for (int i = 0; i < engine->backend_count; i++)
        if (engine->backends[i]->close) engine->backends[i]->close(engine->devices[i]);
    free(engine);
}

int engine_choose(const Engine *engine, const Node *node, Error *reason) {
    for (int i = 0; i < engine->backend_count; i++)
        if (engine->backends[i]->supports(engine->devices[i], node, reason)) return i;
    return -1;
}

bool engine_supports(void *engine, const Node *node, Error *reason) {
    return node->op == OP_VIEW || engine_choose(engine, node, reason) >= 0;
}

// The list only grows and has no lock, so a fork cannot leave it locked.
Loan *engine_borrow(Engine *engine, int threads) {
    for (Loan *loan = engine->loans; loan; loan = loan->next)
        if (loan->threads == threads && !atomic_exchange(&loan->taken, true)) return loan;

    Loan *loan = malloc(sizeof *loan);
    Pool *pool = loan ? pool_create(threads, NULL) : NULL;
    if (!pool) {
        free(loan);
        return NULL;
    }
    *loan = (Loan){.next = engine->loans, .pool = pool, .threads = threads, .taken = true};
    while (!atomic_compare_exchange_weak(&engine->loans, &loan->next, loan)) continue;
    return loan;
}
