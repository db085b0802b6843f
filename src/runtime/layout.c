// The largest range goes first, and each takes the lowest gap that fits. That is close to the smallest
// layout, and has the small tensors of later layers reuse the same low addresses, which stay in the cache.
#include "runtime/layout.h"

#include "base/maths.h"

#include <stdlib.h>

// To keep the work linear, the longest of more live ranges than this goes to memory that is never reused.
enum { MOST_LIVE = 64 };

typedef struct Item {
    LiveRange *range;
    struct Conflict *conflicts; // ranges that are alive with it and are placed before it
    bool apart;
} Item;

typedef struct Conflict {
    struct Conflict *next;
    const Item *item;
} Conflict;

static bool goes_before(const Item *a, const Item *b) {
    return a->range->size != b->range->size ? a->range->size > b->range->size : a->range < b->range;
}

static int by_placing_order(const void *a, const void *b) {
    const Item *x = *(const Item *const *)a, *y = *(const Item *const *)b;
    return goes_before(y, x) - goes_before(x, y);
}

static int by_offset(const void *a, const void *b) {
    const LiveRange *x = *(const LiveRange *const *)a, *y = *(const LiveRange *const *)b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static bool make_conflicts(Item *a, Item *b, Arena *arena) {
    Item *later = goes_before(a, b) ? b : a;
    Conflict *conflict = ARENA_NEW(arena, Conflict, 1);
    if (!conflict) return false;
    *conflict = (Conflict){later->conflicts, later == a ? b : a};
    later->conflicts = conflict;
    return true;
}

static bool find_conflicts(Item *items, int count, Arena *arena) {
    Item *live[MOST_LIVE + 1];
    int size = 0;
    for (Item *item = items; item < items + count; item++) {
        int kept = 0;
        for (int i = 0; i < size; i++)
            if (live[i]->range->last >= item->range->first) live[kept++] = live[i];
        size = kept;
        live[size++] = item;
        if (size > MOST_LIVE) {
            int longest = 0;
            for (int i = 1; i < size; i++)
                if (live[i]->range->last >= live[longest]->range->last) longest = i;
            live[longest]->apart = true;
            live[longest] = live[--size];
        }
        for (int i = 0; i < size && !item->apart; i++)
            if (live[i] != item && !make_conflicts(live[i], item, arena)) return false;
    }
    return true;
}

static size_t lowest_gap(const Item *item, const LiveRange **placed) {
    size_t count = 0, offset = 0;
    for (const Conflict *conflict = item->conflicts; conflict; conflict = conflict->next)
        if (!conflict->item->apart) placed[count++] = conflict->item->range;
    qsort(placed, count, sizeof(LiveRange *), by_offset);
    for (size_t i = 0; i < count && offset + item->range->size > placed[i]->offset; i++)
        offset = MAX(offset, placed[i]->offset + placed[i]->size);
    return offset;
}

bool lay_out(LiveRange *ranges, int count, Arena *temporary, size_t *total) {
    Item *items = ARENA_NEW(temporary, Item, (size_t)count);
    Item **order = ARENA_NEW(temporary, Item *, (size_t)count);
    const LiveRange **placed = ARENA_NEW(temporary, const LiveRange *, (size_t)count);
    if (!items || !order || !placed) return false;
    ptrdiff_t sum = 0; // no offset can exceed it
    for (int i = 0; i < count; i++) {
        if (__builtin_add_overflow(sum, ranges[i].size, &sum)) return false;
        items[i].range = &ranges[i];
        order[i] = &items[i];
    }
    if (!find_conflicts(items, count, temporary)) return false;

    qsort(order, (size_t)count, sizeof(Item *), by_placing_order);
    *total = 0;
    for (int i = 0; i < count; i++) {
        if (order[i]->apart) continue;
        LiveRange *range = order[i]->range;
        range->offset = lowest_gap(order[i], placed);
        *total = MAX(*total, range->offset + range->size);
    }
    for (int i = 0; i < count; i++) {
        if (!items[i].apart) continue;
        ranges[i].offset = *total;
        *total += ranges[i].size;
    }
    return true;
}
