// INVARIANT states what our own code guarantees, never what a model or a caller should. Only the sanitizers'
// builds check it, since the library must not abort in its host's process.
#pragma once

#ifdef SANITIZED
#include <assert.h>
#define INVARIANT(condition) assert(condition)
#else
#define INVARIANT(condition) ((void)sizeof(!(condition)))
#endif
