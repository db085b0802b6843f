// The parts of linux.c that read a tree of files, which the tests make up.
#pragma once

#include "base/system.h"

#include <sched.h>

// The tightest quota of CPU time over the control groups that the file `membership` lists and their
// ancestors, in whole processors, rounded up. They are mounted at `mount`. INT_MAX if there is none.
int cgroup_cpus(const char *membership, const char *mount);

// `folder` is a processor's cache folder in sysfs. What it does not say comes from the C library, or is a
// usual size.
Caches caches_detect(const char *folder);

typedef struct {
    int fastest;   // the first of equals
    bool in_order; // of that one
    int count;     // of those that are not much slower
} FastCpus;

// Among the `allowed` processors, of which there is at least one. `folder` has their folders in sysfs, and
// `cpuinfo` is that file of /proc.
FastCpus fast_cpus(const char *folder, const char *cpuinfo, const cpu_set_t *allowed);
