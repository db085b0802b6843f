#include "inject.h"

#include "base/maths.h"
#include "exercise.h"

#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <sanitizer/allocator_interface.h>
#include <sanitizer/common_interface_defs.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static bool armed;
static int injected;
static uint64_t failed_paths[1 << 16]; // a hash set
static void *stack[16];                // of the last call that might have failed
static int depth;
static size_t mapped, mapped_before, heap_before;

void inject_arm(void) {
    armed = true;
    mapped_before = mapped;
    heap_before = __sanitizer_get_current_allocated_bytes();
}

bool inject_disarm(void) {
    const bool fired = !armed;
    armed = false;
    return fired;
}

int inject_count(void) {
    return injected;
}

void inject_print_stack(void) {
    for (int i = 0; i < depth; i++) {
        char line[256];
        __sanitizer_symbolize_pc(stack[i], "%f %s:%l", line, sizeof line);
        fprintf(stderr, "    %s\n", line);
    }
}

// The C library and the host keep a little from a first use, so growth only prompts the slow search.
bool has_leaked(void) {
    return mapped != mapped_before ||
           (__sanitizer_get_current_allocated_bytes() > heap_before && __lsan_do_recoverable_leak_check());
}

static bool fails(void) {
    if (!armed) return false;
    depth = backtrace(stack, COUNT_OF(stack));
    const uint64_t path = digest_of(1, stack, (size_t)depth * sizeof *stack);
    uint64_t slot = path * UINT64_C(0x9e3779b97f4a7c15) >> 48;
    while (failed_paths[slot] && failed_paths[slot] != path) slot = (slot + 1) % COUNT_OF(failed_paths);
    if (failed_paths[slot]) return false;
    REQUIRE(++injected < COUNT_OF(failed_paths));
    failed_paths[slot] = path;
    armed = false;
    errno = ENOMEM;
    return true;
}

static size_t whole_pages(size_t size) {
    return (size_t)round_up((int64_t)size, getpagesize());
}

#define WRAP(type, name, parameters, arguments, failure)                                                     \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters {                                                                          \
        return fails() ? failure : __real_##name arguments;                                                  \
    }

WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(int, posix_memalign, (void **result, size_t alignment, size_t size), (result, alignment, size), ENOMEM)
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *how, void *(*start)(void *), void *argument),
     (thread, how, start, argument), EAGAIN)

void *__real_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset);
void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    void *result = fails() ? MAP_FAILED : __real_mmap(address, size, protection, flags, file, offset);
    if (result != MAP_FAILED) mapped += whole_pages(size);
    return result;
}

int __real_munmap(void *address, size_t size);
int __wrap_munmap(void *address, size_t size) {
    mapped -= whole_pages(size);
    return __real_munmap(address, size);
}
