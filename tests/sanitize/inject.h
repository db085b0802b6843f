// Makes the library's allocations and thread creations fail. The linker sends those calls here.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The next call that comes by a new path, as told by its stack, will fail.
void inject_arm(void);
// Returns whether one did.
bool inject_disarm(void);
int inject_count(void);
// Of the call that was last made to fail.
void inject_print_stack(void);

// Whether memory has been lost since inject_arm, on the heap or in the library's mappings.
bool has_leaked(void);
