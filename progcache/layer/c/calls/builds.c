// Build, compile and link: decides which calls go to the helper, and records their results.
#include <string.h>

#include "answers.h"
#include "calls/calls.h"
#include "calls/late.h"
#include "calls/twins.h"
#include "helper/callers.h"
#include "helper/conversation.h"
#include "helper/counting.h"
#include "helper/frames.h"
#include "spared.h"

static _Thread_local unsigned stands_aside; // such builds may be nested

void stand_aside(bool begins) {
    if (begins)
        stands_aside++;
    else if (stands_aside)
        stands_aside--;
}

static void note_callers(struct job *job) {
    if (!stands_aside) {
        job->callers = callers_now();
        add_python_frames(&job->callers);
    }
}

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

static struct result *put_to_helper(struct job *job, const struct program *program) {
    finish_released(); // this build may then be a hit
    job->was_put_to_helper = true;
    struct result *result = converse(job, program);
    if (result && result->is_late && !job->status)
        hold_late(result, code_of(result, job->handle));
    return result;
}

// Makes the call if that is still to do, runs the callback, counts the build and frees the job.
// No lock may be held, because the callback may do anything with the program.
static void finish(struct job *job, const struct program *program, bool is_settled) {
    if (!is_settled) {
        catch_up(job);
        pass_to_driver(job);
    } else if (job->notify && !job->lacks_callback) {
        job->notify(job->handle, job->user_data);
    }
    if (!job->was_put_to_helper && reached_the_compiler(job->status) && !stands_aside)
        count_bypass(job, program);
    release_programs(&job->compiled_inputs);
    discard(&job->callers);
    discard(&job->replaced_inputs);
    discard(&job->devices);
    discard(&job->headers);
}

// Most drivers refuse to build a program that has kernels, but not all, and not for every kernel.
// A hit's kernels belong to its loaded program, so the driver is asked about that.
static bool refuses_because_of_kernels(const struct job *job, const struct result *hit) {
    if (job->step == STEP_COMPILE && hit->compiles_with_kernels)
        return false;
    return NEXT(clBuildProgram, hit->loaded, 0, NULL, hit->options, NULL, NULL) ==
           CL_INVALID_OPERATION;
}

// Some drivers make kernels from an object. Those of a hit belong to its twin.
static bool is_refused_by_twin(struct job *job, const struct result *hit) {
    if (hit->twin)
        call_driver_on(hit->twin, job);
    return hit->twin && job->status == CL_INVALID_OPERATION;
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
    if (!is_malformed(job))
        find_devices(job);
    bool has_own_kernels = is_hit(before) && !before->is_rebuilt && program->kernels;
    if (has_own_kernels && *first_kernel(before->answers) &&
        refuses_because_of_kernels(job, before)) {
        call_driver_on(before->loaded, job);
    } else if (is_hit(before) && is_linked) {
        call_on_linked_hit(job, before);
    } else if (!(has_own_kernels && is_refused_by_twin(job, before))) {
        job->earlier_hit = is_hit(before) ? before : NULL;
        catch_up(job);
        call_driver(job, job->options);
        if (reached_the_compiler(job->status))
            set_result(program, NULL);
    }
}

// Handles a build or compile of a known program. Returns false if the driver must still be called.
static bool settle(struct job *job, struct program *program, struct result *before) {
    job->context = program->context;
    job->was_linked = atomic_exchange(&program->was_linked, false);
    if (program->kind == KIND_BINARY || program->kind == KIND_BUILT_IN) {
        enum obstacle of_binary =
            job->options && strstr(job->options, "-x spir") ? OWN_SPIR : OWN_BINARY;
        job->obstacle = program->kind == KIND_BINARY ? of_binary : NOTHING_TO_COMPILE;
        return false;
    }
    if (program->kind == KIND_OBJECTS || program->kernels) {
        settle_in_use(job, program, before);
        return true;
    }
    bool is_usual = !is_malformed(job) && !stands_aside && find_devices(job);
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
    // ROCm compiles no program that has a second reference, as the handle of a hit has from us.
    if (is_hit(before))
        NEXT(clReleaseProgram, job->handle);
    struct result *result = is_usual ? put_to_helper(job, program) : NULL;
    if (is_hit(before))
        NEXT(clRetainProgram, job->handle);
    bool is_settled = result || job->was_compiled;
    if (!is_settled)
        catch_up(job);
    job->earlier_hit = NULL;
    program->was_built = true;
    set_result(program, result);
    return is_settled;
}

static cl_int build_or_compile(struct job *job) {
    note_callers(job);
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
    return job->fails_quietly ? CL_SUCCESS : job->status;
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
    note_callers(&job);
    bool is_usual = !is_malformed(&job) && !stands_aside && find_devices(&job);
    job.obstacle = is_usual ? NO_OBSTACLE : UNUSUAL_CALL;
    struct result *result = is_usual ? put_to_helper(&job, NULL) : NULL;
    bool is_settled = result || job.was_compiled;
    for (cl_uint index = 0; result && !job.status && index < input_count; index++) {
        struct program *input = find_program(inputs[index]);
        if (input)
            input->was_linked = true;
        drop_program(input);
    }
    // The callback of a link that fails may get a program that the driver does not return.
    is_settled &= !(notify && job.status && !job.handle);
    struct program *linked =
        result && !job.status ? add_program(job.handle, context, KIND_OBJECTS) : NULL;
    if (linked)
        set_result(linked, result);
    else
        drop_result(result);
    drop_program(linked);
    finish(&job, NULL, is_settled);
    if (status)
        *status = job.fails_quietly ? CL_SUCCESS : job.status;
    return job.handle;
}
