// What tools/alike does not generate: several devices, extensions, loaders, folders and removed
// headers.
#include <dlfcn.h>
#include <unistd.h>

#include "common.h"

static void show_answer(cl_uint query, cl_int status, const unsigned char *value, size_t size) {
    printf("%#x: %d ", query, status);
    for (size_t at = 0; !status && at < size; at++)
        printf(value[at] >= ' ' && value[at] < 127 ? "%c" : "\\%d", value[at]);
    printf("\n");
}

// Asks for the size, then for the answer, and then again with a buffer that is too small.
#define ASK(query, function, ...) \
    do { \
        static unsigned char bytes[1 << 16]; \
        size_t length = 0; \
        cl_int status = function(__VA_ARGS__, query, 0, NULL, &length); \
        if (!status && length) \
            status = function(__VA_ARGS__, query, length, bytes, NULL); \
        show_answer(query, status, bytes, length); \
        if (!status && length > 1) \
            printf("short: %d\n", function(__VA_ARGS__, query, length - 1, bytes, NULL)); \
    } while (0)

static void show_program(cl_program program) {
    cl_context owner = NULL;
    cl_device_id listed[2] = {NULL, NULL};
    clGetProgramInfo(program, CL_PROGRAM_CONTEXT, sizeof(cl_context), &owner, NULL);
    clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof listed, listed, NULL);
    SHOW(owner == context && listed[0] == devices[0] && listed[1] == devices[1]);
    ASK(CL_PROGRAM_REFERENCE_COUNT, clGetProgramInfo, program);
    ASK(CL_PROGRAM_NUM_DEVICES, clGetProgramInfo, program);
    ASK(CL_PROGRAM_SOURCE, clGetProgramInfo, program);
    ASK(0x7777, clGetProgramInfo, program);
    ASK(CL_PROGRAM_BUILD_STATUS, clGetProgramBuildInfo, program, device);
    ASK(CL_PROGRAM_BUILD_OPTIONS, clGetProgramBuildInfo, program, device);
    ASK(CL_PROGRAM_BINARY_TYPE, clGetProgramBuildInfo, program, device);
}

static void write_header(const char *text) {
    FILE *file = fopen("again.h", "w");
    fputs(text, file);
    fclose(file);
}

static void building_after_an_edit(void) {
    for (int removes = 0; removes < 2; removes++) {
        write_header("#define V 18\n");
        cl_program program =
            built("#include \"again.h\"\n__kernel void k(__global int *out) { *out = V; }", "-I .");
        if (removes)
            remove("again.h");
        else
            write_header("#define V 19\n");
        const char *options = getenv("OPTIONS") ? getenv("OPTIONS") : "-I .";
        SHOW(clBuildProgram(program, 0, NULL, options, NULL, NULL));
        SHOW(value_on(program, device));
        clReleaseProgram(program);
    }
}

// The link's option comes from the environment, so that it can miss while its object hits.
static void linking_after_an_edit(void) {
    write_header("#define V 20\n");
    cl_program object =
        from_source("#include \"again.h\"\n__kernel void k(__global int *out) { *out = V; }");
    SHOW(clCompileProgram(object, 0, NULL, "", 0, NULL, NULL, NULL, NULL));
    write_header("#define V 21\n");
    cl_program program =
        clLinkProgram(context, 0, NULL, getenv("LINK_OPTION"), 1, &object, NULL, NULL, NULL);
    SHOW(value_on(program, device));
}

// The first header has gone by the time of the second build, which uses another.
static void building_with_other_headers(void) {
    write_header("#define V 18\n");
    cl_program program = built(
        "#ifndef V\n#include \"again.h\"\n#endif\n__kernel void k(__global int *out) { *out = V; }",
        "");
    remove("again.h");
    SHOW(clBuildProgram(program, 0, NULL, getenv("OPTIONS"), NULL, NULL));
    SHOW(value_on(program, device));
}

static void failing(void) {
    SHOW(value_of("-DV=nonsense"));
    SHOW(value_of("-DV=3 -no-such-option"));
}

static void *extension(const char *name) {
    cl_platform_id platform = NULL;
    clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    return clGetExtensionFunctionAddressForPlatform(platform, name);
}

static void global_variables(void) {
    cl_program program = built(
        "global int g = 7;\n__kernel void k(__global int *out) { *out = g; }", "-cl-std=CL2.0");
    cl_kernel kernel = clCreateKernel(program, "k", NULL); // before the function is asked for
    cl_int (*write)(cl_command_queue, cl_program, const char *, cl_bool, size_t, size_t,
                    const void *, cl_uint, const cl_event *, cl_event *) =
        extension("clEnqueueWriteGlobalVariableINTEL");
    cl_int (*find)(cl_device_id, cl_program, const char *, size_t *, void **) =
        extension("clGetDeviceGlobalVariablePointerINTEL");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    int value = 42;
    size_t size = 0;
    void *address = NULL;
    cl_event written = NULL;
    SHOW(write(queue, program, "g", CL_TRUE, sizeof value, 0, &value, 0, NULL, &written));
    SHOW(clWaitForEvents(1, &written));
    printf("value: %d\n", launch(kernel, device));
    SHOW(find(device, program, "g", &size, &address));
    SHOW(size);
    SHOW(extension("clNoSuchFunction") == NULL);
    SHOW(extension("clEnqueueWriteGlobalVariableINTEL") == (void *)write);
}

// Saves the binary to a file, as a program with a cache of its own would.
static void save_binary(cl_program program, cl_uint index) {
    size_t sizes[2] = {0, 0}, size = 0;
    SHOW(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, &size));
    printf("%zu bytes of sizes: %d %d\n", size, sizes[0] > 0, sizes[1] > 0);
    unsigned char *binaries[2] = {malloc(sizes[0] + 1), malloc(sizes[1] + 1)};
    SHOW(clGetProgramInfo(program, CL_PROGRAM_BINARIES, size, binaries, NULL));
    FILE *file = fopen("saved.bin", "wb");
    fwrite(binaries[index], 1, sizes[index], file);
    fclose(file);
    free(binaries[0]);
    free(binaries[1]);
}

static void saving(void) {
    cl_program program = built(plain_source, "-DV=8");
    save_binary(program, 0);
    clReleaseProgram(program);
}

static void loading(void) {
    size_t size = 0;
    const unsigned char *binary = (unsigned char *)read_file("saved.bin", &size);
    open_driver();
    cl_program program = clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL);
    SHOW(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    SHOW(value_on(program, device));
    clReleaseProgram(program);
    free((void *)binary);
}

static void loading_often(void) {
    for (int round = 0; round < 400; round++)
        loading();
}

static void header_on_the_path(void) {
    cl_program program = built(
        getenv("SOURCE") ? getenv("SOURCE")
                         : "#include \"v.h\"\n__kernel void k(__global int *out) { *out = V; }",
        getenv("OPTIONS") ? getenv("OPTIONS") : "-I inc");
    ASK(CL_PROGRAM_BUILD_OPTIONS, clGetProgramBuildInfo, program, device);
    SHOW(value_on(program, device));
    clReleaseProgram(program);
}

static void all_kernels(void) {
    cl_kernel kernels[4];
    cl_uint count = 0;
    cl_program program = built(
        "__kernel void k(__global int *out) { *out = 22; }\n__kernel void other(void) {}", NULL);
    SHOW(clCreateKernelsInProgram(program, COUNT(kernels), kernels, &count));
    printf("value: %d\n", count);
}

static void change_directory(void) {
    open_driver();
    SHOW(chdir("moved"));
}

static void second_loader(void) {
    cl_platform_id platform = NULL;
    open_driver();
    void *loader = dlopen(getenv("SECOND_LOADER"), RTLD_NOW | RTLD_DEEPBIND);
    __typeof__(clGetPlatformIDs) *list = dlsym(loader, "clGetPlatformIDs");
    SHOW(list(1, &platform, NULL));
    SHOW(dlclose(loader));
    SHOW(value_of("-DV=23"));
}

static void starting_a_child(void) {
    SHOW(value_of("-DV=24"));
    SHOW(system("echo \"child: $OPENCL_LAYERS\""));
}

static void counted_nuls(void) {
    const char *strings[] = {plain_source, "\n"};
    size_t lengths[] = {strlen(plain_source) + 1, 1};
    open_driver();
    for (cl_uint count = 1; count <= 2; count++) {
        cl_program program = clCreateProgramWithSource(context, count, strings, lengths, NULL);
        SHOW(clBuildProgram(program, 0, NULL, "-DV=16", NULL, NULL));
        SHOW(value_on(program, device));
        clReleaseProgram(program);
    }
}

static void subsets(void) {
    cl_program program = from_source(plain_source);
    cl_device_id reversed[] = {devices[1], devices[0]};
    SHOW(device_count);
    SHOW(clBuildProgram(program, 1, &devices[1], "-DV=11", NULL, NULL));
    ASK(CL_PROGRAM_NUM_DEVICES, clGetProgramInfo, program);
    ASK(CL_PROGRAM_BUILD_STATUS, clGetProgramBuildInfo, program, devices[1]);
    ASK(CL_PROGRAM_BUILD_OPTIONS, clGetProgramBuildInfo, program, devices[1]);
    SHOW(value_on(program, devices[1]));
    clReleaseProgram(program);

    program = from_source(plain_source);
    SHOW(clBuildProgram(program, 2, reversed, "-DV=12", NULL, NULL));
    show_program(program);
    save_binary(program, 0);
    SHOW(value_on(program, devices[0]));
    SHOW(value_on(program, devices[1]));
    clReleaseProgram(program);
}

static void one_device_after_another(void) {
    cl_program program = from_source(plain_source);
    SHOW(clBuildProgram(program, 1, &devices[1], "-DV=11", NULL, NULL));
    SHOW(clBuildProgram(program, 1, &devices[0], "-DV=12", NULL, NULL));
    SHOW(clBuildProgram(program, 1, &devices[0], "-DV=13", NULL, NULL));
    show_program(program);
    ASK(CL_PROGRAM_BUILD_STATUS, clGetProgramBuildInfo, program, devices[1]);
    SHOW(value_on(program, devices[0]));
    clReleaseProgram(program);
}

static void sub_devices(void) {
    const cl_device_partition_property halves[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 1, 0, 0};
    open_driver();
    SHOW(clCreateSubDevices(device, halves, 2, devices, NULL));
    device = devices[0];
    for (cl_uint count = 1; count <= 2; count++) {
        context = clCreateContext(NULL, count, devices, NULL, NULL, NULL);
        cl_program program = built(plain_source, count == 1 ? "-DV=14" : "-DV=15");
        show_program(program);
        save_binary(program, 0);
        SHOW(value_on(program, devices[count - 1]));
        clReleaseProgram(program);
    }
}

// PoCL builds for a sub-device that the context does not list, and Intel's driver refuses to.
static void building_for_a_sub_device(void) {
    const cl_device_partition_property halves[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 1, 0, 0};
    cl_device_id parts[2];
    SHOW(value_of("-DV=26"));
    SHOW(clCreateSubDevices(device, halves, 2, parts, NULL));
    for (cl_uint count = 1; count <= 2; count++) {
        cl_program program = from_source(plain_source);
        cl_int error =
            clBuildProgram(program, count, parts, count == 1 ? "-DV=26" : "-DV=27", NULL, NULL);
        ASK(CL_PROGRAM_BUILD_OPTIONS, clGetProgramBuildInfo, program, parts[0]);
        printf("value: %d\n", error ? error : value_on(program, parts[0]));
        clReleaseProgram(program);
    }
}

static void listing_a_device_twice(void) {
    cl_program program = from_source(plain_source);
    SHOW(clBuildProgram(program, 2, (cl_device_id[]){device, device}, "-DV=28", NULL, NULL));
    SHOW(value_on(program, device));
    clReleaseProgram(program);
}

int main(int count, char **words) {
    static const struct situation all[] = {
        SITUATION(building_after_an_edit),
        SITUATION(linking_after_an_edit),
        SITUATION(building_with_other_headers),
        SITUATION(failing),
        SITUATION(global_variables),
        SITUATION(header_on_the_path),
        SITUATION(all_kernels),
        SITUATION(change_directory),
        SITUATION(second_loader),
        SITUATION(starting_a_child),
        SITUATION(building_for_a_sub_device),
        SITUATION(listing_a_device_twice),
        SITUATION(saving),
        SITUATION(loading),
        SITUATION(loading_often),
        SITUATION(counted_nuls),
        SITUATION(subsets),
        SITUATION(sub_devices),
        SITUATION(one_device_after_another),
    };
    return count < 2 ? 2 : run_situations(words + 1, all, COUNT(all));
}
