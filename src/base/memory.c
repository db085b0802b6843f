#include "base/memory.h"

#include "base/maths.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MEGABYTE = 1 << 20, MAPPED_SIZE = 128 << 10 };
#ifdef SANITIZED // a block for each allocation, whose end the sanitizer then guards
enum { FIRST_BLOCK = 0, LARGEST_BLOCK = 0 };
#else
enum { FIRST_BLOCK = 16 << 10, LARGEST_BLOCK = 256 << 10 };
#endif

struct ArenaBlock {
    struct ArenaBlock *next;
    size_t size, used; // both count this header
};

static size_t align_size(size_t size, size_t alignment) {
    return (size + alignment - 1) & ~(alignment - 1);
}

Budget budget_of(int megabytes) {
    return (Budget){.limit = MIN((size_t)megabytes, PTRDIFF_MAX / 4 / MEGABYTE) * MEGABYTE};
}

bool budget_charge(Budget *budget, size_t bytes) {
    if (!budget) return true;
    const bool fits = bytes <= budget->limit - budget->used;
    if (fits) budget->used += bytes;
    budget->exceeded |= !fits;
    return fits;
}

bool budget_explain(Budget *budget, Error *error) {
    if (!budget->exceeded) return false;
    budget->exceeded = false;
    error_set(error, "the model needs more than %zu MB of memory; the option max-memory-mb sets this limit",
              budget->limit / MEGABYTE);
    return error_set_cause(error, CAUSE_MEMORY);
}

static void *heap_alloc(size_t size) {
    void *buffer = NULL;
    return posix_memalign(&buffer, BUFFER_ALIGNMENT, MAX(size, 1)) ? NULL : buffer;
}

// A block from the heap is cleared as it is handed out. A kept plan then costs no page that it does not use.
static struct ArenaBlock *new_block(Budget *budget, size_t size) {
    if (!budget_charge(budget, size)) return NULL;
    struct ArenaBlock *block = size < MAPPED_SIZE ? heap_alloc(size) : buffer_alloc(size);
    if (!block && budget) budget->used -= size;
    return block;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) return NULL;
    const size_t alignment = bytes >= BUFFER_ALIGNMENT ? BUFFER_ALIGNMENT : _Alignof(max_align_t);
    struct ArenaBlock *block = arena->blocks;
    if (!block || align_size(block->used, alignment) + bytes > block->size) {
        const size_t usual = block ? MIN(2 * block->size, LARGEST_BLOCK) : FIRST_BLOCK;
        const size_t capacity = MAX(usual, align_size(sizeof *block, alignment) + bytes);
        block = new_block(arena->budget, capacity);
        if (!block) return NULL;
        // An oversized block is full at once, so the current one stays in front.
        struct ArenaBlock **link = arena->blocks && capacity > usual ? &arena->blocks->next : &arena->blocks;
        *block = (struct ArenaBlock){.next = *link, .size = capacity, .used = sizeof *block};
        *link = block;
    }
    const size_t start = align_size(block->used, alignment);
    if (block->size < MAPPED_SIZE) memset((char *)block + block->used, 0, start + bytes - block->used);
    block->used = start + bytes;
    return (char *)block + start;
}

void *arena_copy(Arena *arena, const void *data, size_t size) {
    void *copy = arena_alloc(arena, size, 1);
    return copy && size ? memcpy(copy, data, size) : copy;
}

size_t arena_size(const Arena *arena) {
    size_t size = 0;
    for (const struct ArenaBlock *block = arena->blocks; block; block = block->next) size += block->size;
    return size;
}

void arena_free(Arena *arena) {
    while (arena->blocks) {
        struct ArenaBlock *block = arena->blocks;
        arena->blocks = block->next;
        if (arena->budget) arena->budget->used -= block->size;
        buffer_free(block, block->size);
    }
}

void *buffer_alloc(size_t size) {
    if (size > PTRDIFF_MAX / 2) return NULL;
    if (size < MAPPED_SIZE) {
        void *buffer = heap_alloc(size);
        return buffer ? memset(buffer, 0, size) : NULL;
    }
    // Only aligned stretches become huge pages, so map more than is needed and cut both ends off.
    const size_t spare = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapped = mmap(NULL, size + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    if (!spare) return mapped;
    const size_t skipped = -(uintptr_t)mapped % HUGE_PAGE;
    if (skipped) munmap(mapped, skipped);
    buffer_shrink(mapped + skipped, size + spare - skipped, size);
    prefer_huge_pages(mapped + skipped, size);
    return mapped + skipped;
}

size_t buffer_shrink(void *buffer, size_t size, size_t needed) {
    const size_t kept = align_size(MAX(needed, MAPPED_SIZE), (size_t)getpagesize());
    return kept < size && !munmap((char *)buffer + kept, size - kept) ? kept : size;
}

void buffer_free(void *buffer, size_t size) {
    if (size < MAPPED_SIZE)
        free(buffer);
    else if (buffer)
        munmap(buffer, size);
}
