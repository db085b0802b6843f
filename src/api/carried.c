#include "api/carried.h"

#include <stdlib.h>
#include <string.h>

typedef struct Item {
    struct Item *next;
    ablegate_tensor input; // the first that asked for it
    void *data;
} Item;

struct Carried {
    _Atomic int users;
    Budget budget;
    Arena arena;
    Item *items;
};

Carried *carried_create(Budget budget, Error *error) {
    Carried *carried = calloc(1, sizeof *carried);
    if (!carried) {
        error_out_of_memory(error);
        return NULL;
    }
    carried->budget = budget;
    carried->arena.budget = &carried->budget;
    return carried_retain(carried);
}

Carried *carried_retain(Carried *carried) {
    carried->users++;
    return carried;
}

void carried_release(Carried *carried) {
    if (!carried || --carried->users) return;
    arena_free(&carried->arena);
    free(carried);
}

static int zero_byte(const ablegate_tensor *input) {
    return input->type == ABLEGATE_INT8 || input->type == ABLEGATE_UINT8 ? input->zero_point : 0;
}

// New memory is zero already, and a large cache takes up none until it is written.
static void *add_item(Carried *carried, const ablegate_tensor *input, Error *error) {
    Item *item = ARENA_NEW(&carried->arena, Item, 1);
    void *data = item ? arena_alloc(&carried->arena, input->bytes, 1) : NULL;
    if (!data) {
        error_out_of_memory(error);
        budget_explain(&carried->budget, error);
        return NULL;
    }
    if (zero_byte(input)) memset(data, zero_byte(input), input->bytes);
    *item = (Item){carried->items, *input, data};
    carried->items = item;
    return data;
}

void *carried_buffer(Carried *carried, const ablegate_tensor *input, Error *error) {
    const Item *item = carried->items;
    while (item && strcmp(item->input.name, input->name) != 0) item = item->next;
    if (!item) return add_item(carried, input, error);
    if (ports_encode_alike(&item->input, input) &&
        !memcmp(item->input.shape, input->shape, sizeof input->shape))
        return item->data;
    error_set(error, "'%s' is already carried with another shape, type or quantisation", input->name);
    return NULL;
}

void carried_reset(const Carried *carried) {
    for (const Item *item = carried->items; item; item = item->next)
        memset(item->data, zero_byte(&item->input), item->input.bytes);
}
