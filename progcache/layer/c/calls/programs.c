// Records what each OpenCL program is made from, and counts its references.
#include <string.h>

#include "calls/calls.h"
#include "calls/late.h"
#include "job.h"
#include "spared.h"

cl_program our_clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                         const size_t *lengths, cl_int *status) {
    cl_program handle = NEXT(clCreateProgramWithSource, context, count, strings, lengths, status);
    struct program *program = add_program(handle, context, KIND_TEXT);
    for (cl_uint index = 0; program && index < count; index++) {
        size_t size = lengths && lengths[index] ? lengths[index] : strlen(strings[index]);
        append(&program->code, strings[index], size);
    }
    drop_program(program);
    return handle;
}

// Without its specialization constants the IL has no sound key, so it then gets no record.
static cl_program noted_il(cl_program handle, cl_context context, const void *il, size_t size) {
    bool sees_constants = handle && sees_call(handle, clSetProgramSpecializationConstant_at);
    struct program *program = sees_constants ? add_program(handle, context, KIND_IL) : NULL;
    if (program)
        append(&program->code, il, size);
    drop_program(program);
    return handle;
}

cl_program our_clCreateProgramWithIL(cl_context context, const void *il, size_t size,
                                     cl_int *status) {
    return noted_il(NEXT(clCreateProgramWithIL, context, il, size, status), context, il, size);
}

cl_program our_clCreateProgramWithILKHR(cl_context context, const void *il, size_t size,
                                        cl_int *status) {
    return noted_il(from_il_function(context)(context, il, size, status), context, il, size);
}

cl_program our_clCreateProgramWithBinary(cl_context context, cl_uint count,
                                         const cl_device_id *devices, const size_t *sizes,
                                         const unsigned char **binaries, cl_int *statuses,
                                         cl_int *status) {
    cl_program handle =
        NEXT(clCreateProgramWithBinary, context, count, devices, sizes, binaries, statuses, status);
    drop_program(add_program(handle, context, KIND_BINARY));
    return handle;
}

cl_program our_clCreateProgramWithBuiltInKernels(cl_context context, cl_uint count,
                                                 const cl_device_id *devices, const char *names,
                                                 cl_int *status) {
    cl_program handle =
        NEXT(clCreateProgramWithBuiltInKernels, context, count, devices, names, status);
    drop_program(add_program(handle, context, KIND_BUILT_IN));
    return handle;
}

cl_int our_clSetProgramSpecializationConstant(cl_program handle, cl_uint id, size_t size,
                                              const void *value) {
    struct program *program = find_program(handle);
    if (!program)
        return NEXT(clSetProgramSpecializationConstant, handle, id, size, value);
    pthread_mutex_lock(&program->building);
    struct result *before = result_of(program);
    if (program->kind == KIND_IL)
        before_new_constant(before);
    cl_int status = NEXT(clSetProgramSpecializationConstant, handle, id, size, value);
    if (!status) {
        put_number(&program->constants, id);
        put_bytes(&program->constants, value, value ? size : 0);
    }
    pthread_mutex_unlock(&program->building);
    drop_result(before);
    drop_program(program);
    return status;
}

cl_int our_clRetainProgram(cl_program handle) {
    cl_int status = NEXT(clRetainProgram, handle);
    if (!status)
        drop_program(count_program(handle, +1));
    return status;
}

cl_int our_clReleaseProgram(cl_program handle) {
    struct program *program = count_program(handle, -1);
    cl_int status = NEXT(clReleaseProgram, handle);
    drop_program(program);
    finish_released();
    return status;
}

// A program that was released before its launches had ended must not keep the context alive.
cl_int our_clReleaseContext(cl_context context) {
    finish_released_in(context);
    return NEXT(clReleaseContext, context);
}
