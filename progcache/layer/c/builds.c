// Build, compile and link: decides which calls go to the helper, and records their results.
#include <string.h>

#include "answers.h"
#include "job.h"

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

// Makes the call if that is still to do, runs the callback and frees the job. No lock may be held,
// because the callback may do anything with the program.
static void finish(struct job *job, bool is_settled) {
    // After a failure drivers differ in what they return, and in whether they call back. So the
    // call is made again, with the callback.
    bool has_failed = job->status && job->status != CL_INVALID_OPERATION;
    if (!is_settled || (job->notify && has_failed && job->was_compiled)) {
        if (job->step == STEP_LINK && job->handle)
            NEXT(clReleaseProgram)(job->handle);
        call_driver(job, job->options, job->notify);
    } else if (job->notify && (!job->status || has_failed)) {
        job->notify(job->handle, job->user_data);
    }
    release_compiled_inputs(job);
    discard(&job->replaced_inputs);
    discard(&job->devices);
    discard(&job->headers);
}

// Builds a hit again while it has kernels. Most drivers refuse that, but not all. The kernels
// belong to the loaded program, so the user's handle is given one too, and the driver decides.
static void build_with_kernels(struct job *job, const struct result *hit) {
    catch_up(hit, job->context);
    cl_kernel kernel = NEXT(clCreateKernel)(job->handle, first_kernel(hit->answers), NULL);
    job->status = CL_INVALID_OPERATION;
    if (kernel) {
        call_driver(job, job->options, NULL);
        NEXT(clReleaseKernel)(kernel);
    }
}

static bool repeats(struct job *job, const struct result *hit) {
    return job->step == STEP_BUILD && hit->step == STEP_BUILD &&
           !strcmp(job->options ? job->options : "", hit->options ? hit->options : "") &&
           job->devices.size == hit->devices.size &&
           !memcmp(job->devices.data, hit->devices.data, hit->devices.size);
}

// Handles a build or compile of a known program. Returns false if the driver must still be called.
static bool settle(struct job *job, struct program *program, struct result *before) {
    job->context = program->context;
    bool is_linked = program->kind == KIND_OBJECTS;
    if (is_linked && is_hit(before) && *first_kernel(before->answers)) {
        job->status = CL_INVALID_OPERATION;
        if (job->step == STEP_BUILD && !has_kernels(program))
            build_linked_hit(job, before);
        return true;
    }
    if (is_linked || has_kernels(program)) {
        if (is_hit(before) && !is_linked)
            build_with_kernels(job, before);
        else
            call_driver(job, job->options, NULL);
        if (reached_the_compiler(job->status))
            set_result(program, NULL);
        return true;
    }
    bool is_usual = !is_malformed(job) && !is_standing_aside() && find_devices(job);
    if (is_usual && is_hit(before) && before->keeps_equal_build && repeats(job, before))
        return true;
    if (is_hit(before))
        catch_up(before, job->context);
    if (program->was_built) // Intel's driver, for one, may go on with the earlier options
        job->obstacle = BUILT_BEFORE;
    struct result *result = is_usual ? converse(job, program) : NULL;
    bool is_settled = result || job->was_compiled;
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
        drop_program(program);
    }
    finish(job, is_settled);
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
    finish(&job, is_settled);
    if (status)
        *status = job.status;
    return job.handle;
}
