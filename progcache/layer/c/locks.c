#include "locks.h"

#include <pthread.h>

static pthread_mutex_t locks[LOCKS];

void take_lock(enum lock lock) {
    pthread_mutex_lock(&locks[lock]);
}

void give_lock(enum lock lock) {
    pthread_mutex_unlock(&locks[lock]);
}

static void take_all(void) {
    for (enum lock lock = 0; lock < LOCKS; lock++)
        take_lock(lock);
}

static void give_all(void) {
    for (enum lock lock = 0; lock < LOCKS; lock++)
        give_lock(lock);
}

__attribute__((constructor)) static void prepare(void) {
    for (enum lock lock = 0; lock < LOCKS; lock++)
        pthread_mutex_init(&locks[lock], NULL);
    pthread_atfork(take_all, give_all, give_all);
}
