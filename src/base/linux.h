// The parts of linux.c that read a tree of files, which the tests make up.
#pragma once

#include "base/system.h"

// The tightest quota of CPU time over the control groups that the file `membership` lists and their
// ancestors, in whole processors, rounded up. They are mounted at `mount`. INT_MAX if there is none.
int cgroup_cpus(const char *membership, const char *mount);

// `folder` is a processor's cache folder in sysfs. What it does not say comes from the C library, or is a
// usual size.
Caches caches_detect(const char *folder);
