#include "common.h"

#include <unistd.h>

const char *const plain_source = "__kernel void k(__global int *out) { *out = V; }";
cl_context context;
cl_device_id devices[2], device;
cl_uint device_count;

// ROCm compiles for GPUs that are not here. Only a context with this property lists them.
static void open_offline_device(cl_platform_id platform, const char *wanted) {
    const cl_context_properties offline[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform,
                                             0x403F, 1, 0};
    cl_device_id all[512] = {NULL};
    cl_context of_all = clCreateContextFromType(offline, CL_DEVICE_TYPE_ALL, NULL, NULL, NULL);
    clGetContextInfo(of_all, CL_CONTEXT_DEVICES, sizeof all, all, NULL);
    for (size_t index = 0; index < COUNT(all) && all[index] && !device; index++) {
        char name[64] = "";
        clGetDeviceInfo(all[index], CL_DEVICE_NAME, sizeof name, name, NULL);
        device = devices[0] = strcmp(name, wanted) ? NULL : all[index];
    }
    device_count = 1;
    context = clCreateContext(offline, 1, devices, NULL, NULL, NULL);
    if (!context)
        exit(2);
}

void open_driver(void) {
    cl_platform_id platform = NULL;
    if (context)
        return;
    clGetPlatformIDs(1, &platform, NULL);
    const char *offline = getenv("PROGCACHE_TEST_OFFLINE_DEVICE");
    if (offline) {
        open_offline_device(platform, offline);
        return;
    }
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices, &device_count);
    device_count = device_count < 2 ? device_count : 2;
    device = devices[0];
    context = clCreateContext(NULL, device_count, devices, NULL, NULL, NULL);
    if (!context)
        exit(2);
}

cl_program from_source(const char *source) {
    open_driver();
    return clCreateProgramWithSource(context, 1, &source, NULL, NULL);
}

cl_program built(const char *source, const char *options) {
    cl_program program = from_source(source);
    cl_int status = clBuildProgram(program, 0, NULL, options, NULL, NULL);
    if (status)
        printf("the build gave %d\n", status);
    return program;
}

int launch(cl_kernel kernel, cl_device_id on) {
    int value = 0;
    size_t one = 1;
    if (getenv("PROGCACHE_TEST_COMPUTES_NOTHING"))
        return 0;
    cl_command_queue queue = clCreateCommandQueue(context, on, 0, NULL);
    cl_mem out = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof value, NULL, NULL);
    clSetKernelArg(kernel, 0, sizeof(cl_mem), &out);
    cl_int status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL);
    clFinish(queue);
    clReleaseMemObject(out);
    clReleaseCommandQueue(queue);
    return status ? status : value;
}

int value_on(cl_program program, cl_device_id on) {
    cl_int status = 0;
    cl_kernel kernel = clCreateKernel(program, "k", &status);
    if (!kernel)
        return status;
    int value = launch(kernel, on);
    clReleaseKernel(kernel);
    return value;
}

int value_of(const char *options) {
    cl_program program = built(plain_source, options);
    int value = value_on(program, device);
    clReleaseProgram(program);
    return value;
}

void wait_until(bool (*condition)(void *), void *subject) {
    for (int looks = 0; !condition(subject); looks++) {
        if (looks == 60000)
            abort();
        usleep(1000);
    }
}

char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    fseek(file, 0, SEEK_END);
    *size = (size_t)ftell(file);
    rewind(file);
    char *content = malloc(*size);
    *size = fread(content, 1, *size, file);
    fclose(file);
    return content;
}

int run_situations(char **names, const struct situation *all, size_t count) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (; *names; names++) {
        size_t index = 0;
        while (index < count && strcmp(all[index].name, *names) != 0)
            index++;
        if (index == count)
            return 2;
        printf("== %s\n", *names);
        all[index].run();
    }
    return 0;
}
