// Gives a session its inputs, from files or from a seed.
#pragma once

#include "arguments.h"

#include <ablegate.h>

// Applies --shape, then binds a buffer to each input. Call inputs_free whether or not it succeeds.
bool inputs_load(ablegate_session *session, const Arguments *arguments);
void inputs_free(ablegate_session *session);
