// Build, compile and link: decides which calls go to the helper, and records their results.
#include <string.h>

#include "answers.h"
#include "job.h"
#include "late.h"

static bool is_malformed(const struct job *job) {
    return !job->chosen != !job->chosen_count || (job->user_data && !job->notify) ||
           !job->parts != !job->part_count ||
           (job->step == STEP_COMPILE && !job->part_names != !job->part_count) ||
           (job->step == STEP_LINK && !job->part_count);
}

static bool reached_the_compiler(cl_int status) {
    return status == CL_SUCCESS || status == CL_BUILD_PROGRAM_FAILURE ||
           status == CL_COMPILE_PROGRAM_FAILURE || status == CL_LINK_PROGRAM_FAILURE;
}

// Makes the call if that is still to do, runs the callback, counts the build and frees the job.
// No lock may be held, because the callback may do anything with the program.
static void finish(struct job *job, const struct program *program, bool is_settled) {
    // After a failure drivers differ in what they return, and in whether they call back. So the
    // call is made again, with the callback.
    if (!is_settled || (job->notify && job->status && job->was_compiled)) {
        if (job->step == STEP_LINK && job->handle)
            NEXT(clReleaseProgram, job->handle);
        call_driver(job, job->options, job->notify);
    } else if (job->notify && (!job->status || job->fails_with_callback)) {
        job->notify(job->handle, job->user_data);
    }
    if (!job->was_put_to_helper && reached_the_compiler(job->status) && !is_standing_aside())
        count_bypass(job, program);
    release_compiled_inputs(job);
    discard(&job->replaced_inputs);
    discard(&job->devices);
    discard(&job->headers);
}

static void note_callback(cl_program program, void *job) {
    (void)program;
    ((struct job *)job)->fails_with_callback = true;
}

// Most drivers refuse to build a program that has kernels, but not all, and not for every kernel.
// A hit's kernels belong to its loaded program, so the driver is asked about that.
static bool refuses_because_of_kernels(const struct result *hit) {
    return NEXT(clBuildProgram, hit->loaded, 0, NULL, hit->options, NULL, NULL) ==
           CL_INVALID_OPERATION;
}

// Has the driver refuse the call for a hit's loaded program, and notes whether it called back.
static void have_refused(struct job *job, const struct result *hit) {
    struct job call = *job;
    call.handle = hit->loaded;
    if (job->notify) {
        call.notify = note_callback;
        call.user_data = job;
    }
    call_driver(&call, job->options, call.notify);
    job->status = call.status;
}

static bool is_for_same_devices(const struct job *job, const struct result *before) {
    return before && before->step == STEP_BUILD && job->step == STEP_BUILD &&
           job->devices.size == before->devices.size &&
           !memcmp(job->devices.data, before->devices.data, before->devices.size);
}

static bool does_nothing(const struct job *job, const struct result *before) {
    return is_for_same_devices(job, before) && before->keeps_equal_build &&
           !strcmp(job->options ? job->options : "", before->options ? before->options : "");
}

// Handles a call for a program that has kernels or was linked, which the cache never serves.
static void settle_in_use(struct job *job, struct program *program, struct result *before) {
    bool is_linked = program->kind == KIND_OBJECTS;
    job->obstacle = is_linked ? NOTHING_TO_COMPILE : BUILT_BEFORE;
    bool has_code = is_hit(before) && *first_kernel(before->answers);
    bool compiles_a_link = is_linked && job->step == STEP_COMPILE;
    if (has_code &&
        (compiles_a_link || (has_kernels(program) && refuses_because_of_kernels(before)))) {
        have_refused(job, before);
        return;
    }
    if (has_code && is_linked) {
        build_linked_hit(job, before);
        return;
    }
    job->earlier_hit = is_hit(before) && !is_linked ? before : NULL;
    call_driver(job, job->options, NULL);
    if (reached_the_compiler(job->status))
        set_result(program, NULL);
}

// Handles a build or compile of a known program. Returns false if the driver must still be called.
static bool settle(struct job *job, struct program *program, struct result *before) {
    job->context = program->context;
    if (program->kind == KIND_BINARY || program->kind == KIND_BUILT_IN) {
        job->obstacle = program->kind == KIND_BINARY ? OWN_BINARY : NOTHING_TO_COMPILE;
        return false;
    }
    if (program->kind == KIND_OBJECTS || has_kernels(program)) {
        settle_in_use(job, program, before);
        return true;
    }
    bool is_usual = !is_malformed(job) && !is_standing_aside() && find_devices(job);
    if (is_usual && does_nothing(job, before)) {
        job->obstacle = NOTHING_TO_COMPILE;
        return is_hit(before);
    }
    if (!is_usual)
        job->obstacle = UNUSUAL_CALL;
    else if (program->was_built && !(is_for_same_devices(job, before) && before->leaves_no_trace))
        job->obstacle = BUILT_BEFORE;
    finish_now(before);
    job->earlier_hit = is_hit(before) ? before : NULL;
    struct result *result = is_usual ? converse(job, program) : NULL;
    bool is_settled = result || job->was_compiled;
    if (!is_settled)
        catch_up(job);
    job->earlier_hit = NULL;
    program->was_built = true;
    set_result(program, result);
    return is_settled;
}

static cl_int build_or_compile(struct job *job) {
    struct program *program = find_program(job->handle);
    bool is_settled = false;
    if (program) {
        pthread_mutex_lock(&program->building);
        struct result *before = result_of(program);
        is_settled = settle(job, program, before);
        pthread_mutex_unlock(&program->building);
        drop_result(before);
    } else {
        job->obstacle = UNKNOWN_PROGRAM;
    }
    finish(job, program, is_settled);
    drop_program(program);
    return job->status;
}

cl_int our_clBuildProgram(cl_program handle, cl_uint count, const cl_device_id *devices,
                          const char *options, notify_call notify, void *user_data) {
    struct job job = {.step = STEP_BUILD,
                      .handle = handle,
                      .chosen_count = count,
                      .chosen = devices,
                      .options = options,
                      .notify = notify,
                      .user_data = user_data};
    return build_or_compile(&job);
}

cl_int our_clCompileProgram(cl_program handle, cl_uint count, const cl_device_id *devices,
                            const char *options, cl_uint header_count, const cl_program *headers,
                            const char **names, notify_call notify, void *user_data) {
    struct job job = {.step = STEP_COMPILE,
                      .handle = handle,
                      .chosen_count = count,
                      .chosen = devices,
                      .options = options,
                      .part_count = header_count,
                      .parts = headers,
                      .part_names = names,
                      .notify = notify,
                      .user_data = user_data};
    return build_or_compile(&job);
}

cl_program our_clLinkProgram(cl_context context, cl_uint count, const cl_device_id *devices,
                             const char *options, cl_uint input_count, const cl_program *inputs,
                             notify_call notify, void *user_data, cl_int *status) {
    struct job job = {.step = STEP_LINK,
                      .context = context,
                      .chosen_count = count,
                      .chosen = devices,
                      .options = options,
                      .part_count = input_count,
                      .parts = inputs,
                      .notify = notify,
                      .user_data = user_data};
    bool is_ours = !is_malformed(&job) && !is_standing_aside() && find_devices(&job);
    job.obstacle = is_ours ? NO_OBSTACLE : UNUSUAL_CALL;
    struct result *result = is_ours ? converse(&job, NULL) : NULL;
    bool is_settled = result || job.was_compiled;
    // A link that failed may be made again, and then has another handle.
    struct program *linked =
        result && !job.status ? add_program(job.handle, context, KIND_OBJECTS) : NULL;
    if (linked)
        set_result(linked, result);
    else
        drop_result(result);
    drop_program(linked);
    finish(&job, NULL, is_settled);
    if (status)
        *status = job.status;
    return job.handle;
}
