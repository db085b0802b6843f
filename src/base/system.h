// What the library needs of the operating system beyond POSIX. linux.c is all of it, and a port to another
// system is another such file.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The processors that the calling thread may run on, or fewer if a quota would only throttle more threads.
int allowed_cpus(void);

typedef struct {
    int64_t l1, l2; // bytes of data cache that one core can count on
} Caches;

Caches system_caches(void);

#ifdef __x86_64__
// Asks for the use of AMX's registers, which is then granted to the whole process.
bool request_amx(void);
#elif defined(__aarch64__)
typedef enum { ARM_DOTPROD, ARM_I8MM } ArmFeature;
bool has_arm_feature(ArmFeature feature);
#endif

// Sleeps if `word` holds `value`, until wake_all is called on it. It may also return for no reason.
void sleep_while(_Atomic int *word, int value);
void wake_all(_Atomic int *word);

// A hint, for an anonymous mapping.
void prefer_huge_pages(void *start, size_t size);

// Keeps a mapped model from staying resident beside its packed weights. If `inside` points into a shared,
// read-only mapping, takes that mapping's pages out of this process. They stay in the system's file cache and
// come back when read. Any other memory is left alone.
void release_file_pages(const void *inside);
