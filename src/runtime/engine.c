#include "base/maths.h"
#include "runtime/observe.h"
#include "weights/store.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const Backend *const BACKENDS[] = {&CPU_ACC, &CPU_REF, &GPU_ACC};

static const Backend *find_backend(const char *name) {
    for (int i = 0; i < COUNT_OF(BACKENDS); i++)
        if (!strcmp(BACKENDS[i]->name, name)) return BACKENDS[i];
    return NULL;
}

// The list is one of preferences, so a backend that is lacking is passed over.
static bool open_backends(Engine *engine, Error *error) {
    const Options *options = &engine->options;
    char skipped[MAX_BACKENDS * OPTION_NAME_SIZE + 1] = "";
    Error absence = {0};
    for (int i = 0; i < MAX_BACKENDS && options->backends[i][0]; i++) {
        const Backend *backend = find_backend(options->backends[i]);
        void **device = &engine->devices[engine->backend_count];
        if (backend && backend->open && !backend->open(options, device, &absence))
            return FAIL(error, "%s", absence.text);
        if (backend && (!backend->open || *device)) {
            engine->backends[engine->backend_count++] = backend;
            continue;
        }
        log_message(options->log_level, LOG_INFO, "skipped backend %s: %s", options->backends[i],
                    backend ? absence.text : "not available");
        snprintf(skipped + strlen(skipped), sizeof skipped - strlen(skipped), "%s%s", i ? "," : "",
                 options->backends[i]);
    }
    return engine->backend_count ||
           FAIL(error, "option backends: none of '%s' is available; CpuAcc and CpuRef always are%s%s",
                skipped, *absence.text ? "; " : "", absence.text);
}

static bool open_store(Engine *engine, Error *error) {
    const char *kernels = NULL;
    for (int i = 0; !kernels && i < engine->backend_count; i++)
        if (engine->backends[i]->kernel_set) kernels = engine->backends[i]->kernel_set(engine->devices[i]);
    engine->weights = weight_store_create(&engine->options, kernels);
    return engine->weights || OUT_OF_MEMORY(error);
}

Engine *engine_create(const Options *options, Error *error) {
    Engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        error_out_of_memory(error);
        return NULL;
    }
    engine->options = *options;
    options_warn(options);
    if (open_backends(engine, error) && open_store(engine, error))
        engine->files = report_files_open(options, error);
    if (engine->files) return engine;
    engine_destroy(engine);
    return NULL;
}

void engine_destroy(Engine *engine) {
    if (!engine) return;
    for (Team *team = engine->teams, *next = NULL; team; team = next) {
        next = team->next;
        pool_destroy(team->pool);
        free(team);
    }
    for (int i = 0; i < engine->backend_count; i++)
        if (engine->backends[i]->close) engine->backends[i]->close(engine->devices[i]);
    weight_store_destroy(engine->weights);
    report_files_close(engine->files);
    free(engine);
}

const Options *engine_options(const Engine *engine) {
    return &engine->options;
}

int engine_choose(const Engine *engine, const Node *node, Error *reason) {
    for (int i = 0; i < engine->backend_count; i++)
        if (engine->backends[i]->supports(engine->devices[i], node, reason)) return i;
    return -1;
}

int engine_choose_host(const Engine *engine, const Node *node, Error *reason) {
    for (int i = 0; i < engine->backend_count; i++)
        if (!engine->backends[i]->offload && engine->backends[i]->supports(engine->devices[i], node, reason))
            return i;
    return -1;
}

int engine_offloader(const Engine *engine) {
    for (int i = 0; i < engine->backend_count; i++)
        if (engine->backends[i]->offload) return i;
    return -1;
}

bool engine_supports(void *engine, const Node *node, Error *reason) {
    return node->op == OP_VIEW || engine_choose(engine, node, reason) >= 0;
}

// The list only grows and has no lock, so a fork cannot leave it locked.
Team *engine_take_team(Engine *engine, int threads) {
    for (Team *team = engine->teams; team; team = team->next)
        if (team->threads == threads && !atomic_exchange(&team->taken, true)) return team;

    Team *team = malloc(sizeof *team);
    Pool *pool = team ? pool_create(threads, NULL) : NULL;
    if (!pool) {
        free(team);
        return NULL;
    }
    *team = (Team){.next = engine->teams, .pool = pool, .threads = threads, .taken = true};
    while (!atomic_compare_exchange_weak(&engine->teams, &team->next, team)) continue;
    return team;
}
