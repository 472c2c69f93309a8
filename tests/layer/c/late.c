// How programs launch, release and end, which decides when PoCL's binary can be taken.
#include <signal.h>
#include <unistd.h>

#include "common.h"

static const char *const source =
    "__kernel void k(__global int *out) { *out = V; }\n"
    "__kernel void other(__global int *out) { *out = V * 10 + get_local_size(0); }";

static cl_command_queue queue;
static cl_mem out;

static void enqueue(cl_program program, const char *name, size_t size, cl_event after) {
    queue = queue ? queue : clCreateCommandQueue(context, device, 0, NULL);
    out = out ? out : clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    clSetKernelArg(kernel, 0, sizeof(cl_mem), &out);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &size, !!after, after ? &after : NULL,
                           NULL);
    clReleaseKernel(kernel);
}

static void show_value(void) {
    int value = 0;
    clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL);
    SHOW(value);
}

static cl_program launched(const char *name, size_t size) {
    cl_program program = built(source, "-DV=1");
    enqueue(program, name, size, NULL);
    show_value();
    return program;
}

static void keeping(void) {
    launched("k", 1);
}

static void releasing(void) {
    clReleaseProgram(launched("k", 1));
    usleep(100000); // PoCL lets go of a launch's kernel just after the launch has ended
}

static void others(void) {
    clReleaseProgram(launched("other", 4));
}

static _Atomic int is_gone;

static void CL_CALLBACK say_gone(cl_context gone, void *unused) {
    (void)gone;
    (void)unused;
    puts("the context is gone");
    is_gone = 1;
}

static void releasing_before_the_launch(void) {
    cl_program program = built(source, "-DV=1");
    cl_event gate = clCreateUserEvent(context, NULL);
    clSetContextDestructorCallback(context, say_gone, NULL);
    enqueue(program, "k", 1, gate);
    clReleaseProgram(program);
    clSetUserEventStatus(gate, CL_COMPLETE);
    show_value();
    usleep(100000);
    clReleaseEvent(gate);
    clReleaseMemObject(out);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    for (int waits = 0; !is_gone && waits < 500; waits++) // PoCL's thread may let go last
        usleep(10000);
}

static void rebuilding(void) {
    cl_program program = launched("k", 1);
    clFinish(queue);
    usleep(100000);
    SHOW(clBuildProgram(program, 0, NULL, "-DV=2", NULL, NULL));
    enqueue(program, "k", 1, NULL);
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
    enqueue(program, "k", 1, NULL);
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
    enqueue(linked(), "k", 1, NULL);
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

static void exit_at_once(int number) {
    exit(number == SIGALRM ? 0 : 1);
}

static void exiting_within_a_build(void) {
    signal(SIGALRM, exit_at_once);
    ualarm(20000, 0);
    built(source, "-DV=3");
    pause();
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
