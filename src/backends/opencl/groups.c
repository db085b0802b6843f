// The shapes of work-groups: by a rule of thumb, or by timing the choices.
#include "backends/opencl/queue.h"
#include "base/maths.h"

#include <string.h>

enum { USUAL_GROUP = 64, USUAL_WIDTH = 16 };

static bool fits(const Device *device, const Launch *launch, const size_t group[2]) {
    return group[0] > 0 && group[0] <= device->largest_group[0] && group[1] > 0 &&
           group[1] <= device->largest_group[1] && group[0] * group[1] * launch->group[2] <= launch->most;
}

// The largest power of two, up to `most`, that adds at most an eighth to the range.
static size_t snug(size_t items, size_t most) {
    size_t size = 1;
    while (2 * size <= most && round_up((int64_t)items, 2 * (int64_t)size) <= (int64_t)(items + items / 8))
        size *= 2;
    return size;
}

static void guess(const Device *device, Launch *launch) {
    size_t *group = launch->group;
    while (group[2] > MAX(MIN(launch->most, device->largest_group[2]), 1)) group[2] /= 2;
    const size_t room = MIN(group[2] > 1 ? launch->most : USUAL_GROUP, launch->most) / group[2];
    const size_t width = launch->items[1] > 1 ? MIN(room, USUAL_WIDTH) : room;
    group[0] = launch->items[1] > 1 ? snug(launch->items[0], MIN(width, device->largest_group[0])) : 1;
    group[1] = 1;
    for (int d = 1; d >= 0; d--)
        while (group[d] < launch->items[d] && 2 * group[0] * group[1] <= room &&
               2 * group[d] <= device->largest_group[d])
            group[d] *= 2;
}

// The least of a few runs. The buffer holds anything: a kernel checks any address that it takes from a value.
static int64_t measure(const Queue *queue, const Launch *launch, int runs) {
    int64_t best = INT64_MAX;
    for (int run = 0; run < runs; run++) {
        ClEvent *event = NULL;
        if (launch_start(queue, launch, &event)) break;
        const ClStatus status = cl.Finish(queue->commands);
        const int64_t time = event_nanoseconds(event);
        if (!status) best = MIN(best, time);
    }
    return best;
}

// Level 1 tries other shapes of the same size, level 2 sizes up to four times off, and level 3 all.
static void tune(const Queue *queue, Launch *launch, int level) {
    const size_t size = launch->group[0] * launch->group[1];
    const size_t factor = level == 1 ? 1 : level == 2 ? 4 : LARGEST_GROUP;
    int64_t best = measure(queue, launch, level + 1);
    Launch trial = *launch;
    size_t *group = trial.group;
    for (group[0] = 1; group[0] < 2 * launch->items[0]; group[0] *= 2)
        for (group[1] = 1; group[1] < 2 * launch->items[1] && fits(queue->device, launch, group);
             group[1] *= 2) {
            if (group[0] * group[1] > size * factor || group[0] * group[1] * factor < size) continue;
            const int64_t time = measure(queue, &trial, level + 1);
            if (time >= best) continue;
            best = time;
            *launch = trial;
        }
}

void choose_group(const Queue *queue, Launch *launch) {
    Device *device = queue->device;
    guess(device, launch);
    const uint64_t key = hash_bytes(launch->key + launch->group[2], launch->items, sizeof launch->items);
    const Record *record = store_find(&device->groups, key);
    size_t kept[2] = {0};
    if (record && record->size == sizeof kept) memcpy(kept, record->bytes, sizeof kept);
    if (fits(device, launch, kept)) {
        memcpy(launch->group, kept, sizeof kept);
    } else if (device->options->gpu.tuning_level) {
        log_message(device->options->log_level, LOG_DEBUG, "tuning a kernel");
        tune(queue, launch, device->options->gpu.tuning_level);
        store_add(&device->groups, key, launch->group, sizeof kept);
    }
}
