// Kernel calls. A hit's kernels are ordinary kernels of the driver, made from the loaded program,
// so setting their arguments and launching them never passes through the layer.
#include "answers.h"
#include "calls/calls.h"
#include "calls/late.h"
#include "calls/twins.h"

static cl_kernel noted(cl_kernel kernel, struct origin origin, cl_int *status) {
    if (!kernel || !origin.program || add_kernel(kernel, origin))
        return kernel;
    NEXT(clReleaseKernel, kernel);
    if (status)
        *status = CL_OUT_OF_HOST_MEMORY;
    return NULL;
}

cl_kernel our_clCreateKernel(cl_program handle, const char *name, cl_int *status) {
    struct origin origin = origin_in(handle);
    cl_kernel kernel = NEXT(clCreateKernel, holder_of_code(origin.result, handle), name, status);
    if (kernel && is_hit(origin.result) && !origin.result->is_rebuilt)
        origin.answers = section_of(origin.result->answers, name);
    kernel = noted(kernel, origin, status);
    drop_origin(origin);
    return kernel;
}

// Creates a hit's kernels by name, in the source build's order. A binary may list them in another
// order, and may list other functions too.
static cl_int create_all(const struct result *hit, cl_uint room, cl_kernel *kernels,
                         cl_uint *count) {
    cl_int status = CL_SUCCESS;
    *count = 0;
    struct reader answers = hit->answers;
    while (!status && has_more(&answers)) {
        const char *name = take_text(&answers);
        take_bytes(&answers);
        if (!*name) // the program's own section
            continue;
        if (kernels && *count == room)
            status = CL_INVALID_VALUE;
        else if (kernels)
            kernels[*count] = our_clCreateKernel(hit->handle, name, &status);
        if (!status)
            ++*count;
    }
    while (status && *count)
        our_clReleaseKernel(kernels[--*count]);
    return status;
}

cl_int our_clCreateKernelsInProgram(cl_program handle, cl_uint room, cl_kernel *kernels,
                                    cl_uint *count_made) {
    struct origin origin = origin_in(handle);
    cl_program code = holder_of_code(origin.result, handle);
    cl_uint count = 0;
    cl_int status = CL_SUCCESS;
    // The answers for an object or a library name no kernels.
    if (is_hit(origin.result) && code == origin.result->loaded &&
        *first_kernel(origin.result->answers) &&
        !NEXT(clCreateKernelsInProgram, code, 0, NULL, &count) && count) {
        status = create_all(origin.result, room, kernels, &count);
    } else {
        status = NEXT(clCreateKernelsInProgram, code, room, kernels, &count);
        for (cl_uint index = 0; !status && kernels && index < count && index < room; index++)
            kernels[index] = noted(kernels[index], origin, &status);
    }
    if (count_made && (count || !status))
        *count_made = count;
    drop_origin(origin);
    return status;
}

cl_kernel our_clCloneKernel(cl_kernel original, cl_int *status) {
    struct origin origin = find_kernel(original);
    cl_kernel clone = noted(NEXT(clCloneKernel, original, status), origin, status);
    drop_origin(origin);
    return clone;
}

cl_int our_clRetainKernel(cl_kernel kernel) {
    cl_int status = NEXT(clRetainKernel, kernel);
    if (!status)
        drop_origin(count_kernel(kernel, +1));
    return status;
}

cl_int our_clReleaseKernel(cl_kernel kernel) {
    struct origin origin = count_kernel(kernel, -1);
    cl_int status = NEXT(clReleaseKernel, kernel);
    drop_origin(origin);
    finish_released();
    return status;
}

// Finds the stored answer for a kernel of a hit. The answer is valid as long as the kernel lives.
static bool stored(cl_kernel kernel, cl_device_id device, struct question question,
                   struct answer *answer) {
    struct origin origin = find_kernel(kernel);
    const struct result *result = origin.result;
    bool is_found = false;
    if (is_hit(result) && question.call == clGetKernelInfo_at &&
        question.query == CL_KERNEL_PROGRAM) {
        *answer =
            (struct answer){.value = {(const char *)&result->handle, sizeof(cl_program), false}};
        is_found = true;
    } else if (is_hit(result)) {
        question.device = device_index(result, device);
        is_found = find_answer(origin.answers, question, answer);
    }
    drop_origin(origin);
    return is_found;
}

cl_int our_clGetKernelInfo(cl_kernel kernel, cl_uint query, size_t size, void *value,
                           size_t *size_needed) {
    struct answer answer;
    if (stored(kernel, NULL, (struct question){clGetKernelInfo_at, 0, 0, query}, &answer))
        return give_answer((struct destination){size, value, size_needed}, answer);
    return NEXT(clGetKernelInfo, kernel, query, size, value, size_needed);
}

cl_int our_clGetKernelArgInfo(cl_kernel kernel, cl_uint index, cl_uint query, size_t size,
                              void *value, size_t *size_needed) {
    struct answer answer;
    if (stored(kernel, NULL, (struct question){clGetKernelArgInfo_at, 0, index, query}, &answer))
        return give_answer((struct destination){size, value, size_needed}, answer);
    return NEXT(clGetKernelArgInfo, kernel, index, query, size, value, size_needed);
}

cl_int our_clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_uint query,
                                    size_t size, void *value, size_t *size_needed) {
    // Ask the driver first, so that it can reject a wrong device.
    cl_int status = NEXT(clGetKernelWorkGroupInfo, kernel, device, query, size, value, size_needed);
    struct question question = {clGetKernelWorkGroupInfo_at, 0, 0, query};
    struct answer answer;
    if (!status && stored(kernel, device, question, &answer))
        return give_answer((struct destination){size, value, size_needed}, answer);
    return status;
}
