#include "delegate/segments.h"

#include <link.h>

static int segment_flags(struct dl_phdr_info *library, size_t size, void *address) {
    (void)size;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        const uintptr_t offset = *(uintptr_t *)address - library->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return (int)segment->p_flags;
    }
    return 0;
}

bool is_loaded(uintptr_t address) {
    return dl_iterate_phdr(segment_flags, &address) & PF_R;
}

bool is_code(uintptr_t address) {
    return dl_iterate_phdr(segment_flags, &address) & PF_X;
}
