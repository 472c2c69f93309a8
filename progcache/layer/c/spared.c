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
        call_driver(job, options, NULL);
    for (cl_uint place = 0; place < job->part_count; place++)
        NEXT(clReleaseProgram, job->parts[place]);
    job->parts = NULL;
    job->part_names = NULL;
    discard(&headers);
    discard(&names);
}

void catch_up(struct job *job) {
    const struct result *hit = job->earlier_hit;
    job->earlier_hit = NULL;
    if (hit) {
        struct job earlier = job_for(hit->step, hit->context, &hit->devices);
        earlier.handle = hit->handle;
        call_with_headers(&earlier, hit->options, reader_of(&hit->headers));
    }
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

static void link_programs(struct job *job, const char *options, const cl_program *inputs,
                          size_t count) {
    job->parts = inputs;
    job->part_count = (cl_uint)count;
    call_driver(job, options, NULL);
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
    bool makes_sense = is_finished(order) && !inputs.failed && step <= STEP_LINK &&
                       (link->step == STEP_LINK || link->purpose != TO_BUILD);
    if (makes_sense) {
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

// Compiles a trivial source into an object. With `link_options`, returns that object linked.
static cl_program any_program(cl_context context, const struct buffer *devices,
                              const char *link_options) {
    static const char source[] = "__kernel void k(__global int *out) { *out = 0; }";
    const struct reader none = {0}, code = {source, sizeof source - 1, false};
    struct job compile = job_for(STEP_COMPILE, context, devices);
    struct job link = job_for(STEP_LINK, context, devices);
    compile.handle = create(context, KIND_TEXT, code, none);
    if (compile.handle)
        call_with_headers(&compile, "", none);
    if (!compile.handle || !link_options)
        return compile.handle;
    link_programs(&link, link_options, &compile.handle, 1);
    NEXT(clReleaseProgram, compile.handle);
    return link.handle;
}

// Most drivers find no kernels in an object or a library. Each reports that in its own way, and
// differently for a loaded program. So a stand-in that is compiled from source takes such calls.
cl_program holder_of_kernels(struct result *result, cl_program handle) {
    // Only what can be an input of a link has a receipt.
    if (!is_hit(result) || result->step == STEP_BUILD || !result->receipt.size)
        return code_of(result, handle);
    if (!result->stand_in) {
        cl_context context = NULL;
        NEXT(clGetProgramInfo, handle, CL_PROGRAM_CONTEXT, sizeof(cl_context), &context, NULL);
        const char *link_options = result->step == STEP_LINK ? "-create-library" : NULL;
        cl_program none = NULL, made = any_program(context, &result->devices, link_options);
        if (made && !atomic_compare_exchange_strong(&result->stand_in, &none, made))
            NEXT(clReleaseProgram, made);
    }
    size_t count = 0;
    cl_program stand_in = result->stand_in;
    if (stand_in)
        NEXT(clGetProgramInfo, stand_in, CL_PROGRAM_NUM_KERNELS, sizeof count, &count, NULL);
    return stand_in && !count ? stand_in : code_of(result, handle);
}

// Building a linked program leaves its code unchanged, but may fail, and drivers treat a loaded
// program differently: PoCL aborts. So another linked program takes the call and keeps its outcome.
void build_linked_hit(struct job *job, struct result *hit) {
    if (!hit->rebuilt)
        hit->rebuilt = any_program(job->context, &hit->devices, "");
    struct job call = *job;
    call.handle = hit->rebuilt;
    call_driver(&call, job->options, NULL);
    job->status = call.status;
    job->fails_with_callback = call.status != CL_INVALID_OPERATION;
    cl_int state = 0;
    NEXT(clGetProgramBuildInfo, call.handle, *(cl_device_id *)hit->devices.data,
         CL_PROGRAM_BUILD_STATUS, sizeof state, &state, NULL);
    hit->is_broken = state;
}
