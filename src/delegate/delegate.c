#include "delegate/delegate.h"

#include <stdlib.h>

TfLiteDelegate *delegate_create(const Options *options, TfLiteDelegate *(*new_handle)(Delegate *),
                                void (*free_handle)(TfLiteDelegate *), Error *error) {
    error_out_of_memory(error); // unless the engine has a reason of its own
    Delegate *delegate = malloc(sizeof *delegate);
    if (!delegate) return NULL;
    *delegate = (Delegate){.options = *options,
                           .free_handle = free_handle,
                           .references = 1,
                           .applying = PTHREAD_MUTEX_INITIALIZER};
    delegate->engine = engine_create(&delegate->options, error);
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
    pthread_mutex_destroy(&delegate->applying);
    free(delegate);
}

static bool replace_nodes(Delegate *delegate, const Host *host, const Claim *claim, Error *error) {
    if (!claim->nodes->size) return true;
    pthread_mutex_lock(&delegate->applying);
    delegate->claim = claim;
    const bool replaced = host->calls->replace(host->context, claim->nodes, delegate);
    delegate->claim = NULL;
    pthread_mutex_unlock(&delegate->applying);
    return replaced || FAIL(error, "the interpreter refused the partitions");
}

Status delegate_apply(Delegate *delegate, Host host) {
    Claim claim = {0};
    Error error;
    HostModel *model = host_model_open(host, &error);
    const bool applied = model && claim_nodes(&claim, model, delegate->engine, &delegate->options, &error) &&
                         replace_nodes(delegate, &host, &claim, &error);
    arena_free(&claim.arena);
    host_model_close(model);
    if (!applied) host_report(&host, &error);
    return applied ? STATUS_OK : STATUS_ERROR;
}
