// The fast processors are found in folders like those that Linux shows for real boards.
#include "base/linux.h"
#include "base/maths.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { A53 = 0x41d03, A55 = 0x41d05, A72 = 0x41d08, A76 = 0x41d0b, A78 = 0x41d41, X1 = 0x41d44 };
enum { KRYO_SILVER = 0x51805, NOT_ARMS_D03 = 0x48d03 };

typedef struct {
    int cpus, model, capacity; // without a model or a capacity, Linux shows none
} Cluster;

static const struct {
    const char *name;
    Cluster clusters[3];
    unsigned allowed;
    FastCpus wanted;
} BOARDS[] = {
    {"Raspberry Pi 3", {{4, A53, 1024}}, 0xf, {0, true, 4}},
    {"Raspberry Pi 5", {{4, A76, 1024}}, 0xf, {0, false, 4}},
    {"RK3588", {{4, A55, 414}, {2, A76, 1002}, {2, A76, 1024}}, 0xff, {6, false, 4}},
    {"RK3588, on its little cores", {{4, A55, 414}, {4, A76, 1024}}, 0x0e, {1, true, 3}},
    {"RK3588, on one big core", {{4, A55, 414}, {4, A76, 1024}}, 0x2f, {5, false, 1}},
    {"RK3399, with an old kernel", {{4, A53, 0}, {2, A72, 0}}, 0x3f, {4, false, 2}},
    {"a phone with three kinds", {{4, A55, 325}, {3, A78, 828}, {1, X1, 1024}}, 0xff, {7, false, 4}},
    {"little cores at two speeds", {{4, KRYO_SILVER, 800}, {4, KRYO_SILVER, 1024}}, 0xff, {4, true, 8}},
    {"another maker's part number", {{2, NOT_ARMS_D03, 0}}, 0x3, {0, false, 2}},
    {"no files at all", {{4, 0, 0}}, 0xc, {2, false, 2}},
};

static void describe(int cpu, const Cluster *cluster) {
    char path[64];
    snprintf(path, sizeof path, "cpu%d", cpu);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "cpu%d/cpu_capacity", cpu);
    FILE *file = NULL;
    if (cluster->capacity &&
        (!(file = fopen(path, "w")) || fprintf(file, "%d\n", cluster->capacity) < 0 || fclose(file)))
        abort();
    if (cluster->model &&
        (!(file = fopen("cpuinfo", "a")) ||
         fprintf(file,
                 "processor\t: %d\nFeatures\t: fp asimd\nCPU implementer\t: %#x\nCPU architecture: 8\n"
                 "CPU part\t: %#x\nCPU revision\t: 0\n\n",
                 cpu, cluster->model >> 12, cluster->model & 0xfff) < 0 ||
         fclose(file)))
        abort();
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(void) {
    int failed = 0;
    for (int i = 0; i < COUNT_OF(BOARDS); i++) {
        char folder[] = "/tmp/ablegate-cores-XXXXXX";
        if (!mkdtemp(folder) || chdir(folder)) abort();
        cpu_set_t allowed;
        CPU_ZERO(&allowed);
        for (int c = 0, cpu = 0; c < COUNT_OF(BOARDS[i].clusters); c++)
            for (int n = 0; n < BOARDS[i].clusters[c].cpus; n++, cpu++) {
                describe(cpu, &BOARDS[i].clusters[c]);
                if (BOARDS[i].allowed >> cpu & 1) CPU_SET(cpu, &allowed);
            }
        const FastCpus fast = fast_cpus(".", "cpuinfo", &allowed), wanted = BOARDS[i].wanted;
        nftw(folder, remove_entry, 4, FTW_DEPTH);
        if (fast.fastest == wanted.fastest && fast.in_order == wanted.in_order && fast.count == wanted.count)
            continue;
        printf("%s: %d fast processors, and the fastest is %d, %s order\n", BOARDS[i].name, fast.count,
               fast.fastest, fast.in_order ? "in" : "out of");
        failed++;
    }
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
