#include "delegate/claim.h"

#include "base/maths.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    int index;
    NodeView view;
    bool taken, is_constant;
    const char *reason; // why it was declined, if it was
    int stage;          // its place in the host's sequence of partitions, ours and its own in turn
} Candidate;

// The subgraph's nodes, in execution order.
typedef struct {
    Candidate *nodes;
    int count, tensor_count;
    Claim *claim;
    const Host *host;
    const Options *options;
} Survey;

static bool reads_only_constants(const Claim *claim, const SubgraphView *view, const NodeView *node) {
    for (int i = 0; i < node->input_count; i++) {
        const int input = node->inputs[i];
        TensorView tensor;
        if (input < 0 || claim->constant_writer[input] >= 0) continue;
        if (!view->tensor(view, input, &tensor, NULL) || !tensor.is_constant) return false;
    }
    return true;
}

static bool ask_importer(Survey *survey, const SubgraphView *view, Importer *importer, Error *error) {
    Claim *claim = survey->claim;
    int taken = 0;
    for (Candidate *node = survey->nodes; node < survey->nodes + survey->count; node++) {
        if (!view->node(view, node->index, &node->view, error)) return false;
        for (int i = 0; i < node->view.input_count; i++)
            if (node->view.inputs[i] >= 0) claim->readers[node->view.inputs[i]]++;
        if (node->view.builtin_code == BUILTIN_DELEGATE) continue; // another delegate's, so nothing to report
        Error reason = {.text = "max-delegated-nodes is reached"};
        node->taken = taken != survey->options->max_nodes && importer_add(importer, node->index, &reason);
        if (!node->taken) {
            node->reason = arena_copy(&claim->arena, reason.text, strlen(reason.text) + 1);
            if (!node->reason) return OUT_OF_MEMORY(error);
            continue;
        }
        taken++;
        node->is_constant = !is_control(&node->view) && reads_only_constants(claim, view, &node->view);
        for (int i = 0; node->is_constant && i < node->view.output_count; i++)
            claim->constant_writer[node->view.outputs[i]] = node->index;
    }
    return true;
}

static bool any_resource(const Host *host, const int32_t *tensors, int count) {
    for (int i = 0; i < count; i++) {
        HostTensor tensor = {0};
        if (tensors[i] >= 0) host->calls->tensor(host->context, tensors[i], &tensor);
        if (tensor.type == HOST_TYPE_RESOURCE) return true;
    }
    return false;
}

static bool has_side_effects(const Host *host, const NodeView *node) {
    const int code = node->builtin_code;
    return code == BUILTIN_IF || code == BUILTIN_WHILE || code == BUILTIN_CALL_ONCE ||
           any_resource(host, node->inputs, node->input_count) ||
           any_resource(host, node->outputs, node->output_count);
}

// The host forms partitions greedily: a node joins the first one of its side that has all its inputs. Nodes
// with side effects also keep their order.
static bool find_stages(Survey *survey) {
    int *written = ARENA_NEW(&survey->claim->arena, int, survey->tensor_count);
    if (!written) return false;
    int last_effect = 0;
    for (Candidate *node = survey->nodes; node < survey->nodes + survey->count; node++) {
        for (int i = 0; i < node->view.input_count; i++)
            if (node->view.inputs[i] >= 0) node->stage = MAX(node->stage, written[node->view.inputs[i]]);
        const bool ordered = has_side_effects(survey->host, &node->view);
        if (ordered) node->stage = MAX(node->stage, last_effect);
        const bool on_first_side = node->taken == survey->nodes->taken;
        if ((node->stage % 2 == 0) != on_first_side) node->stage++;
        if (ordered) last_effect = node->stage;
        for (int i = 0; i < node->view.output_count; i++)
            if (node->view.outputs[i] >= 0) written[node->view.outputs[i]] = node->stage;
    }
    return true;
}

static bool keep_largest_partitions(Survey *survey, Error *error) {
    enum { KEPT = -1 };
    const int limit = survey->options->max_partitions;
    if (!limit) return true;
    int *weight = ARENA_NEW(&survey->claim->arena, int, survey->count);
    if (!weight || !find_stages(survey)) return OUT_OF_MEMORY(error);
    for (const Candidate *node = survey->nodes; node < survey->nodes + survey->count; node++)
        weight[node->stage] += node->taken && !node->is_constant;
    for (int kept = 0; kept < MIN(limit, survey->count); kept++) {
        int largest = 0;
        for (int stage = 1; stage < survey->count; stage++)
            if (weight[stage] > weight[largest]) largest = stage;
        weight[largest] = KEPT;
    }
    for (Candidate *node = survey->nodes; node < survey->nodes + survey->count; node++) {
        if (!node->taken || weight[node->stage] == KEPT) continue;
        node->taken = false;
        node->reason = "max-delegated-partitions is reached";
    }
    return true;
}

static bool any_marked(const bool *marks, const int32_t *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (marks[tensors[i]]) return true;
    return false;
}

// A constant node that feeds only the host's nodes stays with them, or XNNPACK would not see their weights
// as static.
static bool return_constant_nodes(Survey *survey, Error *error) {
    bool *we_read = ARENA_NEW(&survey->claim->arena, bool, survey->tensor_count);
    if (!we_read) return OUT_OF_MEMORY(error);
    bool *host_reads = survey->claim->host_reads;
    for (int n = survey->count - 1; n >= 0; n--) {
        Candidate *node = &survey->nodes[n];
        const NodeView *view = &node->view;
        if (node->is_constant && any_marked(host_reads, view->outputs, view->output_count) &&
            !any_marked(we_read, view->outputs, view->output_count))
            node->taken = false;
        for (int i = 0; i < view->input_count; i++)
            if (view->inputs[i] >= 0) (node->taken ? we_read : host_reads)[view->inputs[i]] = true;
    }
    return true;
}

// One line for each operator, with the first node's reason. Returns whether there was any.
// `python -m ablegate` reads the debug lines, up to the "took" of claim_nodes.
static bool report_declines(Survey *survey) {
    const Options *options = survey->options;
    Candidate *end = survey->nodes + survey->count;
    bool any = false;
    for (Candidate *first = survey->nodes; first < end; first++) {
        if (!first->reason) continue;
        const char *name = operator_name(&first->view), *reason = first->reason;
        int count = 0;
        for (Candidate *node = first; node < end; node++) {
            if (!node->reason || strcmp(operator_name(&node->view), name) != 0) continue;
            log_message(options->log_level, LOG_DEBUG, "node %d, %s: %s", node->index, name, node->reason);
            node->reason = NULL;
            count++;
        }
        Error line;
        if (count == 1)
            error_set(&line, "declined %s (node %d): %s", name, first->index, reason);
        else
            error_set(&line, "declined %s (node %d and %d more): %s", name, first->index, count - 1, reason);
        log_message(options->log_level, LOG_INFO, "%s", line.text);
        if (options->strict) host_report(survey->host, &line);
        any = true;
    }
    return any;
}

int compare_indices(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void list_taken(const Survey *survey, TfLiteIntArray *list) {
    for (int i = 0; i < survey->count; i++)
        if (survey->nodes[i].taken) list->data[list->size++] = survey->nodes[i].index;
    qsort(list->data, (size_t)list->size, sizeof *list->data, compare_indices);
}

// Tells the module how the subgraphs that a declined node calls will be run.
static bool note_host_calls(const Survey *survey, const NodeView *node) {
    const Host *host = survey->host;
    const bool is_branch = node->builtin_code != BUILTIN_WHILE && node->builtin_code != BUILTIN_CALL_ONCE;
    ControlOptions options;
    read_control_options(survey->claim->view, node, &options, NULL);
    for (int i = 0; i < options.callee_count; i++) {
        void *callee = NULL;
        if (!host->calls->acquire(host->context, options.callees[i], &callee)) continue;
        host->calls->release(host->context, options.callees[i]);
        if (!module_note_call(survey->claim->module, callee, is_branch ? BRANCH : LOOP_PART)) return false;
    }
    return true;
}

static bool note_calls(const Survey *survey, const HostModel *model, Error *error) {
    for (const HostSubgraph *callee = model->opened; callee; callee = callee->next)
        if (!module_note_call(survey->claim->module, callee->host.context, INLINED))
            return OUT_OF_MEMORY(error);
    for (const Candidate *node = survey->nodes; node < survey->nodes + survey->count; node++)
        if (!node->taken && !note_host_calls(survey, &node->view)) return OUT_OF_MEMORY(error);
    return true;
}

static bool start_survey(Survey *survey, Claim *claim, HostModel *model, Module *module, Engine *engine,
                         Error *error) {
    const Host *host = &model->offered.host;
    const Options *options = engine_options(engine);
    const int tensors = model->offered.view.tensor_count;
    *claim = (Claim){.view = &model->offered.view, .module = module};
    claim->rules = (ImportRules){.budget = budget_of(options->max_memory_mb),
                                 .filter = engine_supports,
                                 .context = engine,
                                 .variables = module->variables ? &module->names : NULL,
                                 .defers_to_host = module_calling(module, host->context) != INLINED,
                                 .takes_any_handle = host->context != module->main,
                                 .facts = ARENA_NEW(&claim->arena, TensorFacts, tensors)};
    const TfLiteIntArray *plan;
    if (!host->calls->plan(host->context, &plan))
        return FAIL(error, "the interpreter gave no execution plan");
    *survey =
        (Survey){ARENA_NEW(&claim->arena, Candidate, plan->size), plan->size, tensors, claim, host, options};
    claim->nodes = arena_alloc(&claim->arena, (size_t)plan->size + 1, sizeof(int32_t));
    claim->constant_writer = ARENA_NEW(&claim->arena, int32_t, tensors);
    claim->readers = ARENA_NEW(&claim->arena, int32_t, tensors);
    claim->host_reads = ARENA_NEW(&claim->arena, bool, tensors);
    if (!survey->nodes || !claim->rules.facts || !claim->nodes || !claim->constant_writer ||
        !claim->readers || !claim->host_reads)
        return OUT_OF_MEMORY(error);
    for (int i = 0; i < survey->count; i++) survey->nodes[i].index = plan->data[i];
    for (int i = 0; i < tensors; i++) claim->constant_writer[i] = -1;
    return true;
}

static bool survey_nodes(Survey *survey, Error *error) {
    Importer *importer = importer_create(survey->claim->view, &survey->claim->rules, error);
    const bool asked = importer && ask_importer(survey, survey->claim->view, importer, error);
    importer_destroy(importer);
    return asked;
}

static bool takes_users_of_variables(const Survey *survey, Error *error) {
    for (const Candidate *node = survey->nodes; node < survey->nodes + survey->count; node++) {
        bool is_user = uses_variable(&node->view);
        for (int i = 0; i < node->view.input_count; i++)
            is_user |= node->view.inputs[i] >= 0 && survey->claim->rules.facts[node->view.inputs[i]].handle;
        if (is_user && !node->taken)
            return FAIL(error, "node %d, which uses a variable, was declined: %s", node->index,
                        node->reason ? node->reason : "it is another delegate's");
    }
    return true;
}

bool would_claim_variables(HostModel *model, Module *module, Engine *engine) {
    Claim claim;
    Survey survey = {0};
    bool takes_all = start_survey(&survey, &claim, model, module, engine, NULL);
    claim.rules.variables = &module->names;
    takes_all = takes_all && survey_nodes(&survey, NULL) && takes_users_of_variables(&survey, NULL);
    arena_free(&claim.arena);
    return takes_all;
}

bool claim_nodes(Claim *claim, HostModel *model, Module *module, Engine *engine, Error *error) {
    Survey survey;
    if (!start_survey(&survey, claim, model, module, engine, error) || !survey_nodes(&survey, error) ||
        !keep_largest_partitions(&survey, error) || !return_constant_nodes(&survey, error) ||
        !note_calls(&survey, model, error))
        return false;
    const Host *host = survey.host;
    if (!host->calls->mark_outputs(host->context, claim->host_reads))
        return FAIL(error, "the interpreter did not list the outputs");
    list_taken(&survey, claim->nodes);
    // An inlined subgraph is claimed only so that no other delegate prepares it in vain.
    if (module_calling(module, host->context) == INLINED) return true;
    // Memory may have run out since we chose to keep the variables, and the host's nodes cannot reach them.
    if (module->variables && !takes_users_of_variables(&survey, error)) return false;
    if (report_declines(&survey) && survey.options->strict)
        return FAIL(error, "disable-tflite-runtime-fallback is set, so no operator may be declined");
    log_message(survey.options->log_level, LOG_INFO, "took %d of %d nodes", claim->nodes->size, survey.count);
    return true;
}
