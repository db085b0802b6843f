// How many processors the work can be spread over.
#pragma once

// Those that the calling thread may run on, or fewer if a quota would only throttle more threads.
int allowed_cpus(void);

// The tightest quota of CPU time over the control groups that the file `membership` lists and their
// ancestors, in whole processors, rounded up. They are mounted at `mount`. INT_MAX if there is none.
int cgroup_cpus(const char *membership, const char *mount);
