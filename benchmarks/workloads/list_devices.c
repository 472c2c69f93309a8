// Only lists the devices, as `clinfo --list` does.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

int main(void) {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    if (clGetPlatformIDs(16, platforms, &count))
        return 1;
    for (cl_uint index = 0; index < count && index < 16; index++) {
        cl_device_id device;
        char name[256] = "";
        if (!clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_ALL, 1, &device, NULL))
            clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
        puts(name);
    }
    return 0;
}
