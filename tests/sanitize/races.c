// races MODEL...
//
// Several sessions of each model plan and run at once, each with workers of its own, and get the same answer.
#include "exercise.h"

#include <pthread.h>

enum { SESSIONS = 3 };

typedef struct {
    ablegate_model *model;
    pthread_t thread;
    Outcome outcome;
} Caller;

static void *call(void *argument) {
    Caller *caller = argument;
    caller->outcome = exercise(caller->model, NULL, 0);
    return NULL;
}

int main(int count, char **paths) {
    REQUIRE(count > 1);
    for (int i = 1; i < count; i++) {
        ablegate_model *model =
            ablegate_model_open(paths[i], (const char *[]){"number-of-threads=3", NULL}, NULL, 0);
        REQUIRE(model);
        Caller callers[SESSIONS];
        for (Caller *caller = callers; caller < callers + SESSIONS; caller++) {
            caller->model = model;
            REQUIRE(!pthread_create(&caller->thread, NULL, call, caller));
        }
        for (Caller *caller = callers; caller < callers + SESSIONS; caller++) {
            pthread_join(caller->thread, NULL);
            REQUIRE(caller->outcome.ran && caller->outcome.digest == callers->outcome.digest);
        }
        ablegate_model_close(model);
    }
    return 0;
}
