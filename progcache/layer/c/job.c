#include "job.h"

#include <unistd.h>

#include "steering.h"

static size_t list_devices_of(cl_context context, struct buffer *devices) {
    size_t size = 0;
    bool is_listed =
        !NEXT(clGetContextInfo, context, CL_CONTEXT_DEVICES, 0, NULL, &size) &&
        extend(devices, size) &&
        !NEXT(clGetContextInfo, context, CL_CONTEXT_DEVICES, size, devices->data, NULL);
    return is_listed ? item_count(devices) : 0;
}

clCreateProgramWithIL_call *from_il_function(cl_context context) {
    struct buffer devices = {0};
    cl_platform_id platform = NULL;
    if (list_devices_of(context, &devices))
        NEXT(clGetDeviceInfo, item_at(&devices, 0), CL_DEVICE_PLATFORM, sizeof(cl_platform_id),
             &platform, NULL);
    discard(&devices);
    void *found =
        platform ? NEXT(clGetExtensionFunctionAddressForPlatform, platform, FROM_IL_NAME) : NULL;
    return (clCreateProgramWithIL_call *)(found ? as_function(found)
                                                : next_call(context, clCreateProgramWithIL_at));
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
    if (index_of(all, device) >= 0)
        return device;
    if (!device || !has_device(job->step == STEP_LINK ? job->parts[0] : job->handle, device))
        return NULL;
    while (device && index_of(all, device) < 0)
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
    for (cl_uint index = 0; is_usual && index < job->chosen_count; index++) {
        cl_device_id device = as_listed(job, job->chosen[index], &all);
        is_usual = device;
        for (cl_uint earlier = 0; earlier < index; earlier++)
            is_usual &= job->chosen[earlier] != job->chosen[index];
        if (index_of(&job->devices, device) < 0)
            add_item(&job->devices, device);
    }
    discard(&all);
    return is_usual && !job->devices.failed;
}

// The driver sees an input that was a hit as unbuilt, so its loaded program is linked instead.
static void link_loaded(struct job *job, const char *options, notify_call notify, void *user_data) {
    struct buffer inputs = {0};
    for (cl_uint index = 0; job->parts && index < job->part_count; index++) {
        struct origin input = origin_in(job->parts[index]);
        cl_program replacement = item_at(&job->replaced_inputs, index);
        add_item(&inputs, replacement ? replacement : code_of(input.result, job->parts[index]));
        drop_origin(input);
    }
    job->status = CL_OUT_OF_HOST_MEMORY;
    if (!inputs.failed)
        job->handle = NEXT(clLinkProgram, job->context, job->chosen_count, job->chosen, options,
                           job->part_count, inputs.size ? (cl_program *)inputs.data : job->parts,
                           notify, user_data, &job->status);
    discard(&inputs);
}

static void make_call(struct job *job, const char *options, notify_call notify, void *user_data) {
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
    for (cl_uint index = 0; index < item_count(&job->devices); index++) {
        cl_int state = 0;
        if (!NEXT(clGetProgramBuildInfo, job->handle, item_at(&job->devices, index),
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
