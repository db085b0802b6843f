// The largest block goes first, and each takes the lowest gap that fits. That is close to the smallest
// layout, and has the small tensors of later layers reuse the same low addresses, which stay in the cache.
#include "runtime/layout.h"

#include "base/maths.h"

#include <stdlib.h>

// To keep the work linear, a crowd beyond this loses its longest-lived block to memory that is never reused.
enum { LARGEST_CROWD = 64 };

typedef struct Item {
    Block *block;
    struct Rival *rivals; // blocks that are alive with it and are placed before it
    bool apart;
} Item;

typedef struct Rival {
    struct Rival *next;
    const Item *item;
} Rival;

static bool goes_before(const Item *a, const Item *b) {
    return a->block->size != b->block->size ? a->block->size > b->block->size : a->block < b->block;
}

static int by_placing_order(const void *a, const void *b) {
    const Item *x = *(const Item *const *)a, *y = *(const Item *const *)b;
    return goes_before(y, x) - goes_before(x, y);
}

static int by_offset(const void *a, const void *b) {
    const Block *x = *(const Block *const *)a, *y = *(const Block *const *)b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static bool make_rivals(Item *a, Item *b, Arena *arena) {
    Item *later = goes_before(a, b) ? b : a;
    Rival *rival = ARENA_NEW(arena, Rival, 1);
    if (!rival) return false;
    *rival = (Rival){later->rivals, later == a ? b : a};
    later->rivals = rival;
    return true;
}

static bool find_rivals(Item *items, int count, Arena *arena) {
    Item *crowd[LARGEST_CROWD + 1];
    int size = 0;
    for (Item *item = items; item < items + count; item++) {
        int kept = 0;
        for (int i = 0; i < size; i++)
            if (crowd[i]->block->last >= item->block->first) crowd[kept++] = crowd[i];
        size = kept;
        crowd[size++] = item;
        if (size > LARGEST_CROWD) {
            int longest = 0;
            for (int i = 1; i < size; i++)
                if (crowd[i]->block->last >= crowd[longest]->block->last) longest = i;
            crowd[longest]->apart = true;
            crowd[longest] = crowd[--size];
        }
        for (int i = 0; i < size && !item->apart; i++)
            if (crowd[i] != item && !make_rivals(crowd[i], item, arena)) return false;
    }
    return true;
}

static size_t lowest_gap(const Item *item, const Block **placed) {
    size_t count = 0, offset = 0;
    for (const Rival *rival = item->rivals; rival; rival = rival->next)
        if (!rival->item->apart) placed[count++] = rival->item->block;
    qsort(placed, count, sizeof(Block *), by_offset);
    for (size_t i = 0; i < count && offset + item->block->size > placed[i]->offset; i++)
        offset = MAX(offset, placed[i]->offset + placed[i]->size);
    return offset;
}

bool lay_out(Block *blocks, int count, Arena *temporary, size_t *total) {
    Item *items = ARENA_NEW(temporary, Item, (size_t)count);
    Item **order = ARENA_NEW(temporary, Item *, (size_t)count);
    const Block **placed = ARENA_NEW(temporary, const Block *, (size_t)count);
    if (!items || !order || !placed) return false;
    ptrdiff_t sum = 0; // no offset can exceed it
    for (int i = 0; i < count; i++) {
        if (__builtin_add_overflow(sum, blocks[i].size, &sum)) return false;
        items[i].block = &blocks[i];
        order[i] = &items[i];
    }
    if (!find_rivals(items, count, temporary)) return false;

    qsort(order, (size_t)count, sizeof(Item *), by_placing_order);
    *total = 0;
    for (int i = 0; i < count; i++) {
        if (order[i]->apart) continue;
        Block *block = order[i]->block;
        block->offset = lowest_gap(order[i], placed);
        *total = MAX(*total, block->offset + block->size);
    }
    for (int i = 0; i < count; i++) {
        if (!items[i].apart) continue;
        blocks[i].offset = *total;
        *total += blocks[i].size;
    }
    return true;
}
