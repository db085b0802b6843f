#include "delegate/delegate.h"

#include "delegate/variables.h"

#include <stdlib.h>

TfLiteDelegate *delegate_create(const Options *options, TfLiteDelegate *(*new_handle)(Delegate *),
                                void (*free_handle)(TfLiteDelegate *), Error *error) {
    error_out_of_memory(error); // unless the engine has a reason of its own
    Delegate *delegate = malloc(sizeof *delegate);
    if (!delegate) return NULL;
    *delegate =
        (Delegate){.free_handle = free_handle, .references = 1, .engine = engine_create(options, error)};
    if (delegate->engine) delegate->handle = new_handle(delegate);
    if (delegate->handle) return delegate->handle;
    delegate_release(delegate);
    return NULL;
}

void delegate_retain(Delegate *delegate) {
    atomic_fetch_add(&delegate->references, 1);
}

void delegate_release(Delegate *delegate) {
    if (atomic_fetch_sub(&delegate->references, 1) > 1) return;
    if (delegate->handle) delegate->free_handle(delegate->handle);
    engine_destroy(delegate->engine);
    modules_free(delegate->modules);
    free(delegate);
}

static _Thread_local const Claim *applied_claim;

const Claim *current_claim(void) {
    return applied_claim;
}

static bool replace_nodes(Delegate *delegate, const Host *host, const Claim *claim, Error *error) {
    if (!claim->nodes->size) return true;
    applied_claim = claim;
    const bool replaced = host->calls->replace(host->context, claim->nodes, delegate);
    applied_claim = NULL;
    if (replaced && claim->module->variables) host->calls->keep_order(host->context);
    return replaced || FAIL(error, "the interpreter refused the partitions");
}

Status delegate_apply(Delegate *delegate, Host host) {
    Claim claim = {0};
    Error error;
    error_out_of_memory(&error);
    Module *module = module_open(&delegate->modules, &host);
    HostModel *model = host_model_open(host, &error);
    const bool applied = module && model && survey_variables(module, &host, delegate->engine, &error) &&
                         claim_nodes(&claim, model, module, delegate->engine, &error) &&
                         replace_nodes(delegate, &host, &claim, &error);
    arena_free(&claim.arena);
    host_model_close(model);
    module_release(&delegate->modules, module, true);
    if (!applied) host_report(&host, &error);
    return applied ? STATUS_OK : STATUS_ERROR;
}
