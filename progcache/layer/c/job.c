#include "job.h"

#include <string.h>
#include <unistd.h>

#include "steering.h"

cl_uint device_count(const struct job *job) {
    return (cl_uint)(job->devices.size / sizeof(cl_device_id));
}

cl_device_id device_at(const struct job *job, uint32_t place) {
    return place < device_count(job) ? ((cl_device_id *)job->devices.data)[place] : NULL;
}

static size_t occurrences(cl_device_id device, const cl_device_id *devices, size_t count) {
    size_t found = 0;
    for (size_t place = 0; place < count; place++)
        found += devices[place] == device;
    return found;
}

size_t list_devices_of(cl_context context, struct buffer *devices) {
    size_t size = 0;
    bool is_listed =
        !NEXT(clGetContextInfo, context, CL_CONTEXT_DEVICES, 0, NULL, &size) &&
        extend(devices, size) &&
        !NEXT(clGetContextInfo, context, CL_CONTEXT_DEVICES, size, devices->data, NULL);
    return is_listed ? size / sizeof(cl_device_id) : 0;
}

bool has_device(cl_program program, cl_device_id device) {
    cl_int status = 0;
    return !NEXT(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_STATUS, sizeof status,
                 &status, NULL);
}

// PoCL takes a sub-device for the device that it is a part of. Other drivers refuse one that the
// context does not list. Returns the listed device that the driver will build for, or NULL.
static cl_device_id as_listed(const struct job *job, cl_device_id device,
                              const struct buffer *all) {
    const cl_device_id *listed = (const cl_device_id *)all->data;
    if (occurrences(device, listed, job->context_device_count))
        return device;
    if (!device || !has_device(job->step == STEP_LINK ? job->parts[0] : job->handle, device))
        return NULL;
    while (device && !occurrences(device, listed, job->context_device_count))
        if (NEXT(clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE, sizeof(cl_device_id), &device,
                 NULL))
            return NULL;
    return device;
}

bool find_devices(struct job *job) {
    struct buffer all = {0};
    job->context_device_count = list_devices_of(job->context, &all);
    bool is_usual = job->context_device_count;
    if (is_usual && !job->chosen_count)
        append(&job->devices, all.data, all.size);
    for (cl_uint place = 0; is_usual && place < job->chosen_count; place++) {
        cl_device_id device = as_listed(job, job->chosen[place], &all);
        is_usual = device && !occurrences(job->chosen[place], job->chosen, place);
        if (!occurrences(device, (cl_device_id *)job->devices.data, device_count(job)))
            append(&job->devices, &device, sizeof(cl_device_id));
    }
    discard(&all);
    return is_usual && !job->devices.failed;
}

// The driver sees an input that was a hit as unbuilt, so its loaded program is linked instead.
static void link_loaded(struct job *job, const char *options, notify_call notify, void *user_data) {
    struct buffer inputs = {0};
    for (cl_uint place = 0; job->parts && place < job->part_count; place++) {
        struct result *result = find_result(job->parts[place]);
        cl_program input = code_of(result, job->parts[place]);
        if (job->replaced_inputs.size && ((cl_program *)job->replaced_inputs.data)[place])
            input = ((cl_program *)job->replaced_inputs.data)[place];
        append(&inputs, &input, sizeof(cl_program));
        drop_result(result);
    }
    job->status = CL_OUT_OF_HOST_MEMORY;
    if (!inputs.failed)
        job->handle = NEXT(clLinkProgram, job->context, job->chosen_count, job->chosen, options,
                           job->part_count, inputs.size ? (cl_program *)inputs.data : job->parts,
                           notify, user_data, &job->status);
    discard(&inputs);
}

static void make_call(struct job *job, const char *options, notify_call notify, void *user_data) {
    catch_up(job);
    job->was_compiled = true;
    note_changes();
    if (job->step == STEP_BUILD)
        job->status = NEXT(clBuildProgram, job->handle, job->chosen_count, job->chosen, options,
                           notify, user_data);
    else if (job->step == STEP_COMPILE)
        job->status = NEXT(clCompileProgram, job->handle, job->chosen_count, job->chosen, options,
                           job->part_count, job->parts, job->part_names, notify, user_data);
    else
        link_loaded(job, options, notify, user_data);
}

void pass_to_driver(struct job *job) {
    make_call(job, job->options, job->notify, job->user_data);
}

// A callback's data is one of these counters, so a callback that comes too late does no harm.
static atomic_uint callbacks[LAYER_CALLBACKS], calls;

static void count_callback(cl_program program, void *counter) {
    (void)program;
    ++*(atomic_uint *)counter;
}

static bool has_state(const struct job *job, cl_int wanted) {
    for (cl_uint place = 0; place < device_count(job); place++) {
        cl_int state = 0;
        if (!NEXT(clGetProgramBuildInfo, job->handle, device_at(job, place),
                  CL_PROGRAM_BUILD_STATUS, sizeof state, &state, NULL) &&
            state == wanted)
            return true;
    }
    return false;
}

// Drivers differ in whether a failure or a refusal is returned, called back, or both. So the driver
// gets a callback if the user gave one, and may then build on a thread of its own.
void call_driver(struct job *job, const char *options) {
    if (!job->notify) {
        make_call(job, options, NULL, job->user_data);
        return;
    }
    atomic_uint *counter = &callbacks[calls++ % LAYER_CALLBACKS];
    unsigned before = *counter;
    make_call(job, options, count_callback, counter);
    for (int idle = 0; !job->status && *counter == before && idle < LAYER_CALLBACK_MILLISECONDS;) {
        usleep(1000);
        idle = has_state(job, CL_BUILD_IN_PROGRESS) ? 0 : idle + 1;
    }
    job->lacks_callback = job->status && *counter == before;
    job->fails_quietly = !job->status && has_state(job, CL_BUILD_ERROR);
    if (job->fails_quietly)
        job->status = CL_BUILD_PROGRAM_FAILURE;
}

void call_driver_on(cl_program other, struct job *job) {
    cl_program own = job->handle;
    job->handle = other;
    call_driver(job, job->options);
    job->handle = own;
}
