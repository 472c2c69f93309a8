// Does the work that a hit skipped, when a later call depends on that work.
#include "job.h"
#include "programs.h"

// Makes a job for the devices of another job or result. It borrows their list: do not free it.
struct job job_for(enum step step, cl_context context, const struct buffer *devices) {
    struct job job = {.step = step, .context = context, .devices = *devices};
    job.chosen = (const cl_device_id *)devices->data;
    job.chosen_count = device_count(&job);
    return job;
}

// `kept` has the name and the text of each embedded header.
static void call_with_headers(struct job *job, const char *options, struct reader kept) {
    struct buffer headers = {0}, names = {0};
    while (has_more(&kept)) {
        const char *name = take_text(&kept);
        struct reader text = take_bytes(&kept);
        cl_program header =
            NEXT(clCreateProgramWithSource, job->context, 1, &text.data, &text.size, NULL);
        append(&headers, &header, sizeof(cl_program));
        append(&names, &name, sizeof name);
    }
    job->part_count = (cl_uint)(headers.size / sizeof(cl_program));
    job->parts = (cl_program *)headers.data;
    job->part_names = (const char **)names.data;
    job->status = CL_OUT_OF_HOST_MEMORY;
    if (!names.failed && !headers.failed && !kept.failed)
        call_driver(job, options);
    for (cl_uint place = 0; place < job->part_count; place++)
        NEXT(clReleaseProgram, job->parts[place]);
    job->parts = NULL;
    job->part_names = NULL;
    discard(&headers);
    discard(&names);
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
    call_with_headers(&earlier, hit->options, reader_of(&hit->headers));
    return earlier.status;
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
    if (hit && !would_fail(hit))
        repeat(hit, hit->handle);
    if (job->was_linked) { // Intel's CPU runtime before 2026 then refuses to build it again
        job->was_linked = false;
        cl_program library = NEXT(clLinkProgram, job->context, 0, NULL, "-create-library", 1,
                                  &job->handle, NULL, NULL, NULL);
        if (library)
            NEXT(clReleaseProgram, library);
    }
}

static void link_programs(struct job *job, const char *options, const cl_program *inputs,
                          size_t count) {
    job->parts = inputs;
    job->part_count = (cl_uint)count;
    call_driver(job, options);
    job->parts = NULL;
}

cl_program compiled_input(const struct job *job, uint32_t number) {
    bool is_there = number < job->compiled_inputs.size / sizeof(cl_program);
    return is_there ? ((cl_program *)job->compiled_inputs.data)[number] : NULL;
}

void release_compiled_inputs(struct job *job) {
    for (uint32_t number = 0; compiled_input(job, number); number++)
        NEXT(clReleaseProgram, compiled_input(job, number));
    discard(&job->compiled_inputs);
}

bool compile_input(struct job *link, struct reader *order, struct buffer *reply) {
    uint32_t step = take_number(order);
    uint32_t kind = take_number(order);
    const char *options = take_text(order);
    struct reader code = take_bytes(order), constants = take_bytes(order);
    struct reader headers = take_bytes(order);
    struct buffer inputs = {0};
    while (has_more(order)) {
        cl_program input = compiled_input(link, take_number(order));
        order->failed |= !input;
        append(&inputs, &input, sizeof(cl_program));
    }
    bool makes_sense = is_finished(order) && !inputs.failed && step <= STEP_LINK;
    if (makes_sense && link->must_not_compile) {
        put_number(reply, (uint32_t)CL_INVALID_OPERATION);
    } else if (makes_sense) {
        struct job job = job_for(step, link->context, &link->devices);
        if (step == STEP_LINK) {
            link_programs(&job, options, (cl_program *)inputs.data,
                          inputs.size / sizeof(cl_program));
        } else {
            job.handle = create(link->context, kind, code, constants);
            call_with_headers(&job, options, headers);
        }
        if (!job.status)
            append(&link->compiled_inputs, &job.handle, sizeof(cl_program));
        else if (job.handle)
            NEXT(clReleaseProgram, job.handle);
        put_number(reply, (uint32_t)job.status);
    }
    discard(&inputs);
    return makes_sense;
}

// Drivers treat a loaded object, library or link in other ways than one from source: PoCL aborts if
// a loaded link is built. So such calls go to a twin. There is none if a header has changed since.
static cl_program twin_of(struct result *hit) {
    cl_program none = NULL, made = hit->twin ? NULL : resume(hit, hit->loaded, FOR_A_TWIN);
    if (made && !atomic_compare_exchange_strong(&hit->twin, &none, made))
        NEXT(clReleaseProgram, made);
    return hit->twin;
}

cl_program holder_of_code(struct result *result, cl_program handle) {
    // Only what can be an input of a link has a receipt.
    bool is_object = is_hit(result) && result->receipt.size;
    return is_object && twin_of(result) ? result->twin : code_of(result, handle);
}

void call_on_linked_hit(struct job *job, struct result *hit) {
    if (!twin_of(hit)) { // building a link would have left its code as it is
        bool is_harmless = job->step == STEP_BUILD && !hit->receipt.size;
        job->status = is_harmless ? CL_SUCCESS : CL_INVALID_OPERATION;
        return;
    }
    call_driver_on(hit->twin, job);
    if (job->status != CL_INVALID_OPERATION)
        hit->is_rebuilt = true;
}
