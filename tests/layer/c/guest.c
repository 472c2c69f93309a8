// Programs that would notice extra work: by a callback, by a limit, or as they exit.
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common.h"

static void one(void) {
    SHOW(value_of("-DV=1"));
}

static void CL_CALLBACK complain(const char *text, const void *details, size_t size, void *unused) {
    (void)details, (void)size, (void)unused;
    printf("the driver complains: %s\n", text);
}

static void with_an_error_callback(void) {
    open_driver();
    clReleaseContext(context);
    context = clCreateContext(NULL, device_count, devices, complain, NULL, NULL);
    SHOW(value_of("-DV=1"));
    SHOW(value_of("-DV=2 -cl-kernel-arg-info"));
    cl_program object = from_source(plain_source);
    clCompileProgram(object, 0, NULL, "-DV=3", 0, NULL, NULL, NULL, NULL);
    SHOW(value_on(clLinkProgram(context, 0, NULL, "", 1, &object, NULL, NULL, NULL), device));
}

// Leaves 100 MiB of address space, once the program is built and has run.
static void with_little_memory(void) {
    cl_program program = built(plain_source, "-DV=1");
    SHOW(value_on(program, device));
    unsigned long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%lu", &pages) != 1)
        abort();
    rlim_t bytes = pages * (rlim_t)getpagesize() + (100 << 20);
    SHOW(setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}));
}

// The launch waits for an event that never comes, so it has not ended when the program exits.
static cl_kernel left_launching(void) {
    cl_program program = built(plain_source, "-DV=1");
    SHOW(value_on(program, device));
    size_t size = 3;
    cl_event never = clCreateUserEvent(context, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem out = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    clSetKernelArg(kernel, 0, sizeof(cl_mem), &out);
    SHOW(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &size, 1, &never, NULL));
    clFlush(queue);
    return kernel;
}

static void launching(void) {
    left_launching();
}

static void launching_a_released_kernel(void) {
    clReleaseKernel(left_launching());
}

// PoCL lets go of a launch's kernel just after the launch has ended.
static bool has_only_our_two_references(void *kernel) {
    cl_uint count = 0;
    clGetKernelInfo(kernel, CL_KERNEL_REFERENCE_COUNT, sizeof count, &count, NULL);
    return count == 2;
}

static void keeping_a_kernel(void) {
    cl_kernel kernel = clCreateKernel(built(plain_source, "-DV=1"), "k", NULL);
    clRetainKernel(kernel);
    SHOW(launch(kernel, device));
    wait_until(has_only_our_two_references, kernel);
}

static pthread_barrier_t together;

static void *build_a_number(void *options) {
    pthread_barrier_wait(&together);
    clReleaseProgram(built(plain_source, options));
    return NULL;
}

static void side_by_side(void) {
    static char options[][8] = {"-DV=1", "-DV=2", "-DV=3", "-DV=4"};
    pthread_t started[COUNT(options)];
    open_driver();
    pthread_barrier_init(&together, NULL, COUNT(options));
    for (size_t index = 0; index < COUNT(options); index++)
        pthread_create(&started[index], NULL, build_a_number, options[index]);
    for (size_t index = 0; index < COUNT(options); index++)
        pthread_join(started[index], NULL);
}

int main(int count, char **words) {
    static const struct situation all[] = {
        SITUATION(one),
        SITUATION(with_an_error_callback),
        SITUATION(with_little_memory),
        SITUATION(launching),
        SITUATION(launching_a_released_kernel),
        SITUATION(keeping_a_kernel),
        SITUATION(side_by_side),
    };
    return count < 2 ? 2 : run_situations(words + 1, all, COUNT(all));
}
