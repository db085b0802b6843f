// What the library needs of the operating system beyond POSIX. linux.c is all of it, and a port to another
// system is another such file.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Where Arm's processors differ, as in big.LITTLE, both of these describe the fast ones among those that the
// calling thread may run on.

// How many there are, or fewer if a quota would only throttle more threads.
int usable_cpus(void);

typedef struct {
    int64_t l1, l2; // bytes of data cache that one core can count on
} Caches;

typedef struct {
    Caches caches;
    bool in_order; // it runs instructions in order
} Core;

Core system_core(void);

#ifdef __x86_64__
// Asks for the use of AMX's registers, which is then granted to the whole process.
bool request_amx(void);
#elif defined(__aarch64__)
typedef enum { ARM_DOTPROD, ARM_FP16, ARM_I8MM, ARM_BF16 } ArmFeature;
bool has_arm_feature(ArmFeature feature);
#endif

// Sleeps if `word` holds `value`, until wake_all is called on it. It may also return for no reason.
void sleep_while(_Atomic int *word, int value);
void wake_all(_Atomic int *word);

// A hint, for an anonymous mapping.
void prefer_huge_pages(void *start, size_t size);

typedef struct {
    char *start;
    size_t size;
    bool is_read_only_file; // shared, so that the system has its pages whatever this process does
} Mapping;

// The one that holds an address. Its size is 0 if the system does not say.
Mapping find_mapping(const void *inside);

// Takes the whole pages of a range out of this process. Those of an anonymous mapping are lost.
void drop_pages(void *start, size_t size);
