// How programs launch, release and end, which decides when PoCL's binary can be taken.
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

#include "common.h"

static const char *const source =
    "__kernel void k(__global int *out) { *out = V; }\n"
    "__kernel void other(__global int *out) { *out = V * 10 + get_local_size(0); }";

static cl_command_queue queue;
static cl_mem out;

static void enqueue(cl_program program, const char *name, size_t size, cl_event after,
                    cl_event *launch) {
    queue = queue ? queue : clCreateCommandQueue(context, device, 0, NULL);
    out = out ? out : clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    clSetKernelArg(kernel, 0, sizeof(cl_mem), &out);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &size, !!after, after ? &after : NULL,
                           launch);
    clReleaseKernel(kernel);
}

static void show_value(void) {
    int value = 0;
    clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL);
    SHOW(value);
}

static cl_program launched(const char *name, size_t size) {
    cl_program program = built(source, "-DV=1");
    enqueue(program, name, size, NULL, NULL);
    show_value();
    return program;
}

static void keeping(void) {
    launched("k", 1);
}

// PoCL lets go of a launch's kernel just after the launch has ended, and then of its event.
static bool has_no_kernel(void *program) {
    cl_uint count = 0;
    clGetProgramInfo(program, CL_PROGRAM_REFERENCE_COUNT, sizeof count, &count, NULL);
    return count == 1;
}

static bool is_ours_alone(void *event) {
    cl_uint count = 0;
    clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof count, &count, NULL);
    return count == 1;
}

static void releasing(void) {
    cl_program program = launched("k", 1);
    wait_until(has_no_kernel, program);
    clReleaseProgram(program);
}

static void others(void) {
    clReleaseProgram(launched("other", 4));
}

static bool is_set(void *flag) {
    return *(_Atomic bool *)flag;
}

static void CL_CALLBACK say_gone(cl_context gone, void *flag) {
    (void)gone;
    puts("the context is gone");
    *(_Atomic bool *)flag = true;
}

static void releasing_before_the_launch(void) {
    cl_program program = built(source, "-DV=1");
    static _Atomic bool is_gone;
    cl_event gate = clCreateUserEvent(context, NULL), launch = NULL;
    clSetContextDestructorCallback(context, say_gone, &is_gone);
    enqueue(program, "k", 1, gate, &launch);
    clReleaseProgram(program);
    clSetUserEventStatus(gate, CL_COMPLETE);
    show_value();
    wait_until(is_ours_alone, launch);
    clReleaseEvent(launch);
    clReleaseEvent(gate);
    clReleaseMemObject(out);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    wait_until(is_set, &is_gone); // PoCL's thread may let go last
}

static void rebuilding(void) {
    cl_program program = launched("k", 1);
    clFinish(queue);
    wait_until(has_no_kernel, program);
    SHOW(clBuildProgram(program, 0, NULL, "-DV=2", NULL, NULL));
    enqueue(program, "k", 1, NULL, NULL);
    show_value();
}

static void save_and_launch(cl_program program) {
    size_t size = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    char *binary = malloc(size);
    SHOW(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    FILE *file = fopen("saved", "wb");
    fwrite(binary, 1, size, file);
    fclose(file);
    free(binary);
    enqueue(program, "k", 1, NULL, NULL);
    show_value();
}

static void saving(void) {
    save_and_launch(built(source, "-DV=1"));
}

static cl_program linked(void) {
    cl_program object = from_source(source);
    clCompileProgram(object, 0, NULL, "-DV=1", 0, NULL, NULL, NULL, NULL);
    return clLinkProgram(context, 0, NULL, "", 1, &object, NULL, NULL, NULL);
}

static void linking(void) {
    enqueue(linked(), "k", 1, NULL, NULL);
    show_value();
}

static void saving_a_link(void) {
    save_and_launch(linked());
}

static void pause_here(void) {
    SHOW(getchar());
}

static void setting(void) {
    setenv("ANY_VARIABLE", "1", 1);
}

static void vanishing(void) {
    _exit(0);
}

// Within malloc, exit() would hang without the layer too. So the handler lets the C library go on.
static void exit_unless_in_libc(int number) {
    void *frames[3]; // this function, the return from the signal, and the interrupted code
    Dl_info interrupted;
    if (backtrace(frames, 3) == 3 && dladdr(frames[2], &interrupted) &&
        !strstr(interrupted.dli_fname, "/libc."))
        exit(number == SIGALRM ? 0 : 1);
    ualarm(1000, 0);
}

static void exiting_within_a_build(void) {
    backtrace(&(void *){NULL}, 1); // its first call loads the unwinder, which a handler must not do
    signal(SIGALRM, exit_unless_in_libc);
    ualarm(20000, 0);
    built(source, "-DV=3");
    while (true) // the build was quick, and the signal must still find code of our own
        ;
}

int main(int count, char **words) {
    static const struct situation all[] = {
        SITUATION(keeping),    SITUATION(releasing),
        SITUATION(others),     SITUATION(releasing_before_the_launch),
        SITUATION(rebuilding), SITUATION(saving),
        SITUATION(linking),    SITUATION(saving_a_link),
        SITUATION(setting),    SITUATION(vanishing),
        SITUATION(pause_here), SITUATION(exiting_within_a_build),
    };
    return count < 2 ? 2 : run_situations(words + 1, all, COUNT(all));
}
