// Builds one small program and exits. With a file's name, it first saves the binary there, and
// from then on loads that binary instead. That is the floor for a hit.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

static unsigned char binary[1 << 22];

int main(int count, char **words) {
    const char *source = "__kernel void k(__global int *out) { *out = 7; }";
    const unsigned char *start = binary;
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);

    FILE *saved = count > 1 ? fopen(words[1], "rb") : NULL;
    size_t size = saved ? fread(binary, 1, sizeof binary, saved) : 0;
    cl_program program =
        saved ? clCreateProgramWithBinary(context, 1, &device, &size, &start, NULL, NULL)
              : clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 0, NULL, "", NULL, NULL) || !clCreateKernel(program, "k", NULL))
        return 1;

    if (count > 1 && !saved) {
        clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
        clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof start, &start, NULL);
        FILE *file = fopen(words[1], "wb");
        return !file || fwrite(binary, 1, size, file) != size || fclose(file);
    }
    return 0;
}
