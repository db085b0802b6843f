#include "base/lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void shared_lock(void) {
    pthread_mutex_lock(&mutex);
}

void shared_unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void hold_across_forks(void) {
    pthread_atfork(shared_lock, shared_unlock, shared_unlock);
}
