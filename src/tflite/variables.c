#include "tflite/variables.h"

#include <string.h>

typedef struct VariableName {
    struct VariableName *older;
    Name container, name;
    int initialiser; // or -1
} VariableName;

static bool same_name(Name a, Name b) {
    return a.length == b.length && (!a.length || !memcmp(a.text, b.text, (size_t)a.length));
}

static int number(VariableNames *names, VariableName wanted, Error *error) {
    int index = names->count - 1;
    for (const VariableName *known = names->newest; known; known = known->older, index--)
        if (known->initialiser == wanted.initialiser && same_name(known->name, wanted.name) &&
            same_name(known->container, wanted.container))
            return index;
    if (names->count == MAX_VARIABLES) {
        error_set(error, "the model has more than %d variables", MAX_VARIABLES);
        return -1;
    }
    wanted.older = names->newest;
    wanted.container.text = arena_copy(&names->arena, wanted.container.text, (size_t)wanted.container.length);
    wanted.name.text = arena_copy(&names->arena, wanted.name.text, (size_t)wanted.name.length);
    VariableName *added = arena_copy(&names->arena, &wanted, sizeof wanted);
    if (!added || !wanted.container.text || !wanted.name.text) {
        error_out_of_memory(error);
        return -1;
    }
    names->newest = added;
    return names->count++;
}

int number_variable(VariableNames *names, Name container, Name name, Error *error) {
    return number(names, (VariableName){.container = container, .name = name, .initialiser = -1}, error);
}

int number_initialiser(VariableNames *names, int initialiser, Error *error) {
    return number(names, (VariableName){.initialiser = initialiser}, error);
}
