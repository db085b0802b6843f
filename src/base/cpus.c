#include "base/cpus.h"

#include "base/maths.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The number at `position` in a file of one line, or 0 for anything else, such as "max".
static int64_t read_number(const char *mount, const char *hierarchy, const char *group, const char *name,
                           int position) {
    char text[1024];
    snprintf(text, sizeof text, "%s/%s%s/%s", mount, hierarchy, group, name);
    FILE *file = fopen(text, "re");
    if (!file) return 0;
    int64_t number = 0;
    char *rest = fgets(text, sizeof text, file);
    for (int i = 0; rest && i <= position; i++) number = strtoll(rest, &rest, 10);
    fclose(file);
    return number;
}

// Version 2 has one hierarchy, with no name. Version 1 mounts each under the names of its controllers.
static int group_cpus(const char *mount, const char *hierarchy, const char *group) {
    const int64_t quota =
        read_number(mount, hierarchy, group, *hierarchy ? "cpu.cfs_quota_us" : "cpu.max", 0);
    if (quota <= 0) return INT_MAX;
    const int64_t period = *hierarchy ? read_number(mount, hierarchy, group, "cpu.cfs_period_us", 0)
                                      : read_number(mount, hierarchy, group, "cpu.max", 1);
    return period > 0 ? (int)MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

// A container often sees its own group at the root of the mount, so folders on the way may be missing.
int cgroup_cpus(const char *membership, const char *mount) {
    FILE *file = fopen(membership, "re");
    if (!file) return INT_MAX;
    int cpus = INT_MAX;
    char line[1024];
    while (fgets(line, sizeof line, file)) { // as in "0::/a/b" or "4:cpu,cpuacct:/a/b"
        char *group = line;
        strsep(&group, ":");
        const char *hierarchy = strsep(&group, ":");
        if (!group || (*hierarchy && !strstr(hierarchy, "cpu"))) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = 0;
            const int limit = group_cpus(mount, hierarchy, group);
            cpus = MIN(cpus, limit);
        }
    }
    fclose(file);
    return cpus;
}

int allowed_cpus(void) {
    cpu_set_t set;
    const int listed = sched_getaffinity(0, sizeof set, &set) ? INT_MAX : CPU_COUNT(&set);
    const int quota = cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN(listed, quota);
}
