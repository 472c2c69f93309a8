// Records what each OpenCL program is made from, and counts its references.
#include <string.h>

#include "late.h"

cl_program our_clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                         const size_t *lengths, cl_int *status) {
    cl_program handle = NEXT(clCreateProgramWithSource)(context, count, strings, lengths, status);
    struct program *program = add_program(handle, context, KIND_TEXT);
    for (cl_uint place = 0; program && place < count; place++) {
        size_t size = lengths && lengths[place] ? lengths[place] : strlen(strings[place]);
        append(&program->code, strings[place], size);
    }
    drop_program(program);
    return handle;
}

cl_program our_clCreateProgramWithIL(cl_context context, const void *il, size_t size,
                                     cl_int *status) {
    cl_program handle = NEXT(clCreateProgramWithIL)(context, il, size, status);
    struct program *program = add_program(handle, context, KIND_IL);
    if (program)
        append(&program->code, il, size);
    drop_program(program);
    return handle;
}

cl_int our_clSetProgramSpecializationConstant(cl_program handle, cl_uint id, size_t size,
                                              const void *value) {
    cl_int status = NEXT(clSetProgramSpecializationConstant)(handle, id, size, value);
    struct program *program = status ? NULL : find_program(handle);
    if (program) {
        pthread_mutex_lock(&program->building);
        put_number(&program->constants, id);
        put_bytes(&program->constants, value, value ? size : 0);
        pthread_mutex_unlock(&program->building);
    }
    drop_program(program);
    return status;
}

cl_int our_clRetainProgram(cl_program handle) {
    cl_int status = NEXT(clRetainProgram)(handle);
    if (!status)
        drop_program(count_program(handle, +1));
    return status;
}

cl_int our_clReleaseProgram(cl_program handle) {
    struct program *program = count_program(handle, -1);
    cl_int status = NEXT(clReleaseProgram)(handle);
    drop_program(program);
    finish_released();
    return status;
}

// A program that was released before its launches had ended must not keep the context alive.
cl_int our_clReleaseContext(cl_context context) {
    finish_released();
    return NEXT(clReleaseContext)(context);
}
