#include "delegate/variables.h"

#include "delegate/claim.h"

typedef struct {
    bool uses_variables, is_delegated;
} Contents;

static Contents look_through(const Host *host) {
    Contents contents = {0};
    const TfLiteIntArray *plan;
    const bool has_plan = host->calls->plan(host->context, &plan);
    for (int i = 0; has_plan && i < plan->size; i++) {
        NodeView node;
        if (!host->calls->node(host->context, plan->data[i], &node)) continue;
        contents.uses_variables |= uses_variable(&node);
        contents.is_delegated |= node.builtin_code == BUILTIN_DELEGATE;
    }
    return contents;
}

static bool would_claim(Host host, Module *module, Engine *engine) {
    HostModel *model = host_model_open(host, NULL);
    const bool would = model && would_claim_variables(model, module, engine);
    host_model_close(model);
    return would;
}

// The variables stay with the host in three cases where a user of one might not be seen or kept:
// - The interface is the opaque one, which lacks `keep_order`. It cannot list the subgraphs.
// - A limit on nodes or partitions is set, which could give nodes back after this survey.
// - Another delegate has been applied, whose partitions hide their nodes.
bool survey_variables(Module *module, const Host *host, Engine *engine, Error *error) {
    const Options *options = engine_options(engine);
    if (module->is_surveyed || !host->calls->keep_order || options->max_nodes >= 0 || options->max_partitions)
        return true;
    module->is_surveyed = true;
    bool are_ours = true, are_used = false;
    Host other = *host;
    for (int index = 0; are_ours && host->calls->acquire(host->context, index, &other.context); index++) {
        const Contents contents = look_through(&other);
        are_ours = !contents.is_delegated && (!contents.uses_variables || would_claim(other, module, engine));
        are_used |= contents.uses_variables;
        host->calls->release(host->context, index);
        // Any subgraph may turn out to be an initialiser, and the variables cannot be added to later.
        are_ours = are_ours && number_initialiser(&module->names, index, NULL) >= 0;
    }
    if (!are_ours || !are_used) return true;
    module->variables = variables_create(module->names.count, error);
    return module->variables;
}
