// The host does not say which release it is. Where its structures differ between releases, a pointer is
// followed only if it leads to the kind of memory that it should.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Whether the address lies in a loaded program or library; and in its machine code.
bool is_loaded(uintptr_t address);
bool is_code(uintptr_t address);
