// Quotas are read from folders like those that Linux shows for control groups.
#include "base/linux.h"
#include "base/maths.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const FOLDERS[] = {"pod", "pod/app", "free", "cpu,cpuacct", "cpu"};

static const struct {
    const char *path, *text;
} FILES[] = {
    {"pod/cpu.max", "250000 100000"},
    {"pod/app/cpu.max", "800000 100000"},
    {"free/cpu.max", "max 100000"},
    {"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
    {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
    {"cpu/cpu.cfs_quota_us", "-1"},
    {"cpu/cpu.cfs_period_us", "100000"},
};

static const struct {
    const char *membership;
    int cpus;
} CASES[] = {
    {"0::/pod/app", 3},   {"0::/free", INT_MAX},
    {"0::/", INT_MAX},    {"5:memory:/pod\n4:cpu,cpuacct:/docker/unseen\n0::/", 1},
    {"4:cpu:/", INT_MAX}, {"nonsense", INT_MAX},
};

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    if (!file || fprintf(file, "%s\n", text) < 0 || fclose(file)) abort();
}

int main(void) {
    char folder[] = "/tmp/ablegate-cgroups-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder)) abort();
    for (int i = 0; i < COUNT_OF(FOLDERS); i++) mkdir(FOLDERS[i], 0700);
    for (int i = 0; i < COUNT_OF(FILES); i++) write_file(FILES[i].path, FILES[i].text);
    int failed = cgroup_cpus("absent", ".") != INT_MAX || usable_cpus() < 1;
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        write_file("cgroup", CASES[i].membership);
        const int cpus = cgroup_cpus("cgroup", ".");
        if (cpus != CASES[i].cpus) printf("%s gives %d, not %d\n", CASES[i].membership, cpus, CASES[i].cpus);
        failed |= cpus != CASES[i].cpus;
    }
    remove("cgroup");
    for (int i = 0; i < COUNT_OF(FILES); i++) remove(FILES[i].path);
    for (int i = COUNT_OF(FOLDERS) - 1; i >= 0; i--) remove(FOLDERS[i]);
    remove(folder);
    return failed;
}
