#include "calls/late.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "helper/conversation.h"
#include "helper/helper.h"
#include "locks.h"

struct held {
    struct result *result;
    cl_program code;
    bool has_lost_its_context; // the user has released that, perhaps for the last time
};

static struct held all[LAYER_HELD_PROGRAMS]; // the oldest first
static atomic_uint count, finished;
static atomic_bool has_given_up;

static void begin_as_child(void) {
    count = 0; // the parent finishes its own programs
}

__attribute__((constructor)) static void prepare(void) {
    pthread_atfork(NULL, NULL, begin_as_child);
}

static cl_uint references_of_others(struct held held) {
    cl_uint references = 0;
    NEXT(clGetProgramInfo, held.code, CL_PROGRAM_REFERENCE_COUNT, sizeof references, &references,
         NULL);
    return references - (is_hit(held.result) ? 2 : 1); // a hit's result has one, besides ours
}

// A queued launch has a reference too, and PoCL may not have compiled its kernel yet. But no later
// call may come, so a program does not wait for its launches once its context has been released.
static bool is_released(struct held held) {
    return held.result->holds == 1 && (held.has_lost_its_context || !references_of_others(held));
}

static struct held take_out(unsigned index) {
    struct held held = all[index];
    memmove(&all[index], &all[index + 1], (--count - index) * sizeof held);
    return held;
}

static void finish(struct held held) {
    if (!is_hit(held.result))
        held.result->is_quick = true; // PoCL keeps a program's first binary
    // The worker stores the binary of a program that is left to its launches.
    if (held.result->holds > 1 || !held.has_lost_its_context || !references_of_others(held))
        resume(held.result, held.code, TO_FINISH);
    NEXT(clReleaseProgram, held.code);
    drop_result(held.result);
    finished++;
}

// Finishes the held programs for which `is_due` is true, and the one that has this result.
static void finish_each(bool (*is_due)(struct held), const struct result *result) {
    while (count && !has_given_up) {
        take_lock(LATE_LOCK);
        unsigned index = 0;
        while (index < count && all[index].result != result && !is_due(all[index]))
            index++;
        struct held held = index < count ? take_out(index) : (struct held){0};
        give_lock(LATE_LOCK);
        if (!held.result)
            return;
        finish(held);
    }
}

void finish_released(void) {
    finish_each(is_released, NULL);
}

void finish_released_in(cl_context context) {
    take_lock(LATE_LOCK);
    for (unsigned index = 0; index < count; index++)
        all[index].has_lost_its_context |= all[index].result->context == context;
    give_lock(LATE_LOCK);
    finish_released();
}

void finish_now(const struct result *result) {
    finish_each(is_released, result);
}

static bool is_due_at_exit(struct held held) {
    held.result->is_at_exit = true;
    return true;
}

static bool have_launches_ended(void) {
    bool have_ended = true;
    take_lock(LATE_LOCK);
    for (unsigned index = 0; have_ended && index < count; index++) {
        struct use use = use_of(all[index].code);
        have_ended = !use.has_launches && references_of_others(all[index]) <= use.references;
    }
    give_lock(LATE_LOCK);
    return have_ended;
}

// A launch may be compiling its kernel. Any delay would let that compiler run into the teardown.
static void *finish_all(void *unused) {
    if (have_launches_ended())
        finish_each(is_due_at_exit, NULL);
    return unused;
}

// exit() may be called by a signal handler, or by the driver itself, while this thread holds one of
// the driver's locks. So another thread does the work, and this one waits only while that advances.
static void finish_at_exit(void) {
    pthread_t thread;
    sigset_t every, before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    bool is_running = count && !is_conversing() && !pthread_create(&thread, NULL, finish_all, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (is_running) {
        unsigned finished_before = finished;
        struct timespec deadline = {time(NULL) + LAYER_EXIT_SECONDS, 0};
        is_running = pthread_timedjoin_np(thread, NULL, &deadline) && finished != finished_before;
    }
    if (count) // the driver's compiler is about to be torn down, so the worker must do the rest
        has_given_up = true;
}

void hold_late(struct result *result, cl_program code) {
    NEXT(clRetainProgram, code);
    result->holds++;
    take_lock(LATE_LOCK);
    struct held oldest = count == LAYER_HELD_PROGRAMS ? take_out(0) : (struct held){0};
    all[count++] = (struct held){result, code, false};
    give_lock(LATE_LOCK);
    if (oldest.result)
        finish(oldest);
    // The last handler runs first, and so before those of all that the driver has set up by now.
    if (!is_hit(result))
        (void)atexit(finish_at_exit);
}

unsigned late_references(cl_program code) {
    unsigned references = 0;
    take_lock(LATE_LOCK);
    for (unsigned index = 0; index < count; index++)
        references += all[index].code == code;
    give_lock(LATE_LOCK);
    return references;
}

// The first answer stands, because the caller sizes its buffers by one query and fills them by the
// next.
cl_program program_in_full(struct program *program, struct result *result) {
    if (!result || !result->ticket.size || result->is_rebuilt)
        return NULL;
    pthread_mutex_lock(&program->building);
    if (result->is_quick && !result->has_given_binary)
        result->in_full = resume(result, code_of(result, program->handle), FOR_A_FULL_BINARY);
    result->has_given_binary = true;
    pthread_mutex_unlock(&program->building);
    return result->in_full;
}
