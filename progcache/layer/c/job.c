#include "job.h"

#include <string.h>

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

bool find_devices(struct job *job) {
    size_t size = 0;
    if (NEXT(clGetContextInfo)(job->context, CL_CONTEXT_DEVICES, 0, NULL, &size))
        return false;
    cl_device_id *all = extend(&job->devices, size);
    if (!all || NEXT(clGetContextInfo)(job->context, CL_CONTEXT_DEVICES, size, all, NULL))
        return false;
    job->context_device_count = device_count(job);
    for (cl_uint place = 0; place < job->chosen_count; place++) {
        cl_device_id device = job->chosen[place];
        if (!occurrences(device, all, device_count(job)) || occurrences(device, job->chosen, place))
            return false;
    }
    if (job->chosen_count) {
        job->devices.size = job->chosen_count * sizeof(cl_device_id);
        memcpy(all, job->chosen, job->devices.size);
    }
    return device_count(job);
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
        job->handle = NEXT(clLinkProgram)(
            job->context, job->chosen_count, job->chosen, options, job->part_count,
            inputs.size ? (cl_program *)inputs.data : job->parts, notify, user_data, &job->status);
    discard(&inputs);
}

void call_driver(struct job *job, const char *options, notify_call notify) {
    void *user_data = notify == job->notify ? job->user_data : NULL;
    job->was_compiled = true;
    note_changes();
    if (job->step == STEP_BUILD)
        job->status = NEXT(clBuildProgram)(job->handle, job->chosen_count, job->chosen, options,
                                           notify, user_data);
    else if (job->step == STEP_COMPILE)
        job->status =
            NEXT(clCompileProgram)(job->handle, job->chosen_count, job->chosen, options,
                                   job->part_count, job->parts, job->part_names, notify, user_data);
    else
        link_loaded(job, options, notify, user_data);
}
