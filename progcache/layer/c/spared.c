#include "spared.h"

struct job job_for(enum step step, cl_context context, const struct buffer *devices) {
    struct job job = {.step = step, .context = context, .devices = *devices};
    job.chosen = (const cl_device_id *)devices->data;
    job.chosen_count = item_count(devices);
    return job;
}

void release_programs(struct buffer *programs) {
    for (uint32_t index = 0; index < item_count(programs); index++)
        NEXT(clReleaseProgram, item_at(programs, index));
    discard(programs);
}

// `kept` has the name and the text of each embedded header.
static cl_int call_with_headers(struct job job, const char *options, struct reader kept) {
    struct buffer headers = {0}, names = {0};
    while (has_more(&kept)) {
        add_item(&names, take_text(&kept));
        struct reader text = take_bytes(&kept);
        add_item(&headers,
                 NEXT(clCreateProgramWithSource, job.context, 1, &text.data, &text.size, NULL));
    }
    job.part_count = item_count(&headers);
    job.parts = (cl_program *)headers.data;
    job.part_names = (const char **)names.data;
    job.status = CL_OUT_OF_HOST_MEMORY;
    if (!names.failed && !headers.failed && !kept.failed)
        call_driver(&job, options);
    release_programs(&headers);
    discard(&names);
    return job.status;
}

static cl_program create(cl_context context, uint32_t kind, struct reader code,
                         struct reader constants) {
    cl_program program =
        kind == KIND_IL ? from_il_function(context)(context, code.data, code.size, NULL)
                        : NEXT(clCreateProgramWithSource, context, 1, &code.data, &code.size, NULL);
    while (program && kind == KIND_IL && has_more(&constants)) {
        cl_uint id = take_number(&constants);
        struct reader value = take_bytes(&constants);
        NEXT(clSetProgramSpecializationConstant, program, id, value.size, value.data);
    }
    return program;
}

static cl_int repeat(const struct result *hit, cl_program handle) {
    struct job earlier = job_for(hit->step, hit->context, &hit->devices);
    earlier.handle = handle;
    return call_with_headers(earlier, hit->options, reader_of(&hit->headers));
}

// The build may fail now, since a header may have gone. Some drivers would then fail every later
// build of the handle, so another handle tries first.
static bool would_fail(const struct result *hit) {
    struct program *program = find_program(hit->handle);
    struct reader none = {0};
    bool may_fail = hit->keeps_errors && program && program->kind == KIND_TEXT;
    cl_program other =
        may_fail ? create(hit->context, KIND_TEXT, reader_of(&program->code), none) : NULL;
    drop_program(program);
    bool fails = other && repeat(hit, other);
    if (other)
        NEXT(clReleaseProgram, other);
    return fails;
}

void catch_up(struct job *job) {
    const struct result *hit = job->earlier_hit;
    job->earlier_hit = NULL;
    if (hit && !hit->is_caught_up && !would_fail(hit))
        repeat(hit, hit->handle);
    if (job->was_linked) { // Intel's CPU runtime before 2026 then refuses to build it again
        job->was_linked = false;
        cl_program library = NEXT(clLinkProgram, job->context, 0, NULL, "-create-library", 1,
                                  &job->handle, NULL, NULL, NULL);
        if (library)
            NEXT(clReleaseProgram, library);
    }
}

// Some versions of a driver that ignores an equal build heed a new constant, and others keep the
// old one. So the driver must decide, and the handle gets its spared build before the constant.
void before_new_constant(struct result *before) {
    if (!before || !before->keeps_equal_build)
        return;
    before->keeps_equal_build = false;
    before->is_caught_up = is_hit(before) && !repeat(before, before->handle);
}

void call_driver_on(cl_program other, struct job *job) {
    cl_program own = job->handle;
    job->handle = other;
    catch_up(job);
    call_driver(job, job->options);
    job->handle = own;
}

bool compile_input(struct job *link, struct reader *order, struct buffer *reply) {
    uint32_t step = take_number(order);
    uint32_t kind = take_number(order);
    const char *options = take_text(order);
    struct reader code = take_bytes(order), constants = take_bytes(order);
    struct reader headers = take_bytes(order);
    struct buffer inputs = {0};
    while (has_more(order)) {
        cl_program input = item_at(&link->compiled_inputs, take_number(order));
        order->failed |= !input;
        add_item(&inputs, input);
    }
    bool makes_sense = is_finished(order) && !inputs.failed && step <= STEP_LINK;
    if (makes_sense && link->must_not_compile) {
        put_number(reply, (uint32_t)CL_INVALID_OPERATION);
    } else if (makes_sense) {
        struct job job = job_for(step, link->context, &link->devices);
        if (step == STEP_LINK) {
            job.parts = (cl_program *)inputs.data;
            job.part_count = item_count(&inputs);
            call_driver(&job, options);
        } else {
            job.handle = create(link->context, kind, code, constants);
            job.status = call_with_headers(job, options, headers);
        }
        if (!job.status)
            add_item(&link->compiled_inputs, job.handle);
        else if (job.handle)
            NEXT(clReleaseProgram, job.handle);
        put_number(reply, (uint32_t)job.status);
    }
    discard(&inputs);
    return makes_sense;
}
