// Deciding whether an interpreter's variables are ours. The host's storage for them cannot be reached, so
// they are only if every node that uses one is, in every subgraph.
#pragma once

#include "delegate/module.h"

// Gives the module its variables, if so.
bool survey_variables(Module *module, const Host *host, Engine *engine, Error *error);
