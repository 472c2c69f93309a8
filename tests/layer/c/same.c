// Everything that a program can ask about a build.
#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common.h"

static const char *const rich_source[] = {
    "#warning look here\n#ifndef V\n#define V 9\n#endif\n"
    "__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void k(__global int *out) {\n"
    "    *out = V;\n"
    "}\nnot part of it",
    "__kernel void with_local(__global const float *restrict in, __global float *sums, uint n) {\n"
    "    __local float part[16];\n"
    "    part[get_local_id(0) % 16] = in[n];\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    sums[get_global_id(0)] = part[n % 16];\n"
    "}\n",
};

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

static int by_name(const void *one, const void *other) {
    char names[2][64];
    clGetKernelInfo(*(const cl_kernel *)one, CL_KERNEL_FUNCTION_NAME, 64, names[0], NULL);
    clGetKernelInfo(*(const cl_kernel *)other, CL_KERNEL_FUNCTION_NAME, 64, names[1], NULL);
    return strcmp(names[0], names[1]);
}

static int is_driver(const char *name) {
    char found[128] = "";
    cl_platform_id platform = NULL;
    clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof found, found, NULL);
    return !strcmp(found, name);
}

static void show_kernel(cl_kernel kernel, cl_program program) {
    cl_program owner = NULL;
    cl_uint arguments = 0;
    clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &owner, NULL);
    SHOW(owner == program);
    for (cl_uint query = CL_KERNEL_FUNCTION_NAME; query <= CL_KERNEL_REFERENCE_COUNT; query++)
        ASK(query, clGetKernelInfo, kernel);
    if (!is_driver("Oclgrind")) // whose answer is garbage
        ASK(CL_KERNEL_ATTRIBUTES, clGetKernelInfo, kernel);
    for (cl_uint query = CL_KERNEL_WORK_GROUP_SIZE; query <= CL_KERNEL_PRIVATE_MEM_SIZE; query++)
        ASK(query, clGetKernelWorkGroupInfo, kernel, device);
    clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof arguments, &arguments, NULL);
    for (cl_uint index = 0; index < arguments + 2; index++)
        for (cl_uint query = CL_KERNEL_ARG_ADDRESS_QUALIFIER; query <= CL_KERNEL_ARG_NAME; query++)
            ASK(query, clGetKernelArgInfo, kernel, index);
}

static void show_kernels(cl_program program) {
    cl_kernel kernels[4];
    cl_uint count = 0;
    SHOW(clCreateKernelsInProgram(program, 0, NULL, &count));
    SHOW(count);
    if (count > 1 && !is_driver("rusticl")) // which writes past the end
        SHOW(clCreateKernelsInProgram(program, 1, kernels, NULL));
    SHOW(clCreateKernelsInProgram(program, COUNT(kernels), kernels, &count));
    if (is_driver("rusticl")) // whose order is random
        qsort(kernels, count, sizeof(cl_kernel), by_name);
    else
        ASK(CL_PROGRAM_KERNEL_NAMES, clGetProgramInfo, program);
    ASK(CL_PROGRAM_NUM_KERNELS, clGetProgramInfo, program);
    ASK(CL_PROGRAM_REFERENCE_COUNT, clGetProgramInfo, program);
    for (cl_uint place = 0; place < count; place++) {
        show_kernel(kernels[place], program);
        clReleaseKernel(kernels[place]);
    }
}

static void show_log(cl_program program, cl_device_id on) {
    static char log[1 << 16]; // it may name a temporary file
    SHOW(clGetProgramBuildInfo(program, on, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL));
    printf("warning %d, error %d, loaded %d\n", !!strstr(log, "look here"), !!strstr(log, "error"),
           !!strstr(log, "binary"));
}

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
    show_log(program, device);
}

static void queries(void) {
    const char *options[] = {"-DV=1", "-DV=2  -cl-kernel-arg-info", NULL, ""};
    size_t lengths[] = {strlen(rich_source[0]) - strlen("not part of it"), 0};
    open_driver();
    for (size_t place = 0; place < COUNT(options); place++) {
        cl_program program =
            clCreateProgramWithSource(context, 2, (const char **)rich_source, lengths, NULL);
        SHOW(clBuildProgram(program, 1, &device, options[place], NULL, NULL));
        show_program(program);
        show_kernels(program);
        cl_int status = 0;
        SHOW(!clCreateKernel(program, "absent", &status) ? status : 1);
        SHOW(value_on(program, device));
        SHOW(clReleaseProgram(program));
    }
}

static void references(void) {
    cl_program program = from_source(plain_source), owner = NULL;
    SHOW(clRetainProgram(program));
    SHOW(clBuildProgram(program, 0, NULL, "-DV=3", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    SHOW(clRetainKernel(kernel));
    SHOW(clReleaseProgram(program));
    SHOW(clReleaseKernel(kernel));
    ASK(CL_PROGRAM_REFERENCE_COUNT, clGetProgramInfo, program);
    if (!is_driver("Oclgrind")) { // which has OpenCL 1.2, and so no clCloneKernel
        cl_kernel clone = clCloneKernel(kernel, NULL);
        SHOW(clone != NULL);
        if (clone) {
            show_kernel(clone, program);
            SHOW(clReleaseKernel(clone));
        }
    }
    SHOW(clReleaseProgram(program));
    SHOW(value_of("-DV=4")); // it may get the released handle
    SHOW(launch(kernel, device));
    if (!is_driver("Intel(R) OpenCL")) { // whose kernels outlive their program
        SHOW(clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &owner, NULL));
        SHOW(clRetainProgram(owner));
        SHOW(value_on(owner, device));
        SHOW(clReleaseProgram(owner));
    }
    SHOW(clReleaseKernel(kernel));
    for (int round = 0; round < 3; round++) {
        program = from_source(plain_source);
        SHOW(value_on(program, device)); // not built, whoever had the handle before
        SHOW(clBuildProgram(program, 0, NULL, round % 2 ? "-DV=3" : "-DV=4", NULL, NULL));
        SHOW(value_on(program, device));
        clReleaseProgram(program);
    }
}

static const char *const source_with_default =
    "#ifndef V\n#define V 9\n#endif\n__kernel void k(__global int *out) { *out = V; }";

static void building_again(void) {
    const char *options[] = {"-DV=6", NULL, "-DV=nonsense"};
    cl_program program = built(source_with_default, "-DV=5");
    for (size_t place = 0; place < COUNT(options); place++) {
        SHOW(clBuildProgram(program, 0, NULL, options[place], NULL, NULL));
        show_program(program);
        if (!is_driver("rusticl")) // which keeps a launched kernel for a moment
            SHOW(value_on(program, device));
    }
    clReleaseProgram(program);
    program = built(source_with_default, NULL); // must not get the code built with -DV=5 or 6
    SHOW(value_on(program, device));
    clReleaseProgram(program);
}

static void tuning(void) {
    cl_program program = from_source(plain_source);
    for (int round = 0; round < 7; round++) {
        char options[32];
        snprintf(options, sizeof options, "-DV=%d", 1 + round % 5);
        SHOW(clBuildProgram(program, 0, NULL, options, NULL, NULL));
        show_program(program);
        ASK(CL_PROGRAM_NUM_KERNELS, clGetProgramInfo, program);
        if (!is_driver("rusticl")) // which lists the kernels of all the builds
            show_kernels(program);
        printf("value: %d\n", value_on(program, device));
        if (is_driver("rusticl")) // which keeps a launched kernel for a moment
            usleep(200000);
    }
    clReleaseProgram(program);
}

// STEPS has the options of each build, joined by commas.
static void building_in_steps(void) {
    char *steps = strdup(getenv("STEPS")), *rest = steps;
    cl_program program = from_source("#if V == 9\n#warning look here\n#endif\n"
                                     "#if V == 3\n__kernel void more() {}\n#endif\n"
                                     "__kernel void k(__global int *out) { *out = V; }");
    for (const char *options = NULL; (options = strsep(&rest, ","));) {
        SHOW(clBuildProgram(program, 0, NULL, options, NULL, NULL));
        show_program(program);
        ASK(CL_PROGRAM_NUM_KERNELS, clGetProgramInfo, program);
        if (!is_driver("rusticl"))
            printf("value: %d\n", value_on(program, device));
    }
    clReleaseProgram(program);
    free(steps);
}

static void building_with_a_kernel(void) {
    cl_program program = built(source_with_default, "-DV=5");
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    SHOW(clBuildProgram(program, 1, NULL, "-DV=6", NULL, NULL));
    SHOW(clBuildProgram(program, 0, NULL, "-DV=6", NULL, NULL));
    show_program(program);
    SHOW(value_on(program, device));
    clReleaseKernel(kernel);
    clReleaseProgram(program);
}

static void errors(void) {
    cl_program program = from_source("__kernel void k(__global int *out) { *out = ; }");
    SHOW(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    show_program(program);
    SHOW(value_on(program, device));
    clReleaseProgram(program);
    program = from_source(plain_source);
    SHOW(clBuildProgram(program, 0, &device, "-DV=3", NULL, NULL));
    SHOW(clBuildProgram(program, 0, NULL, "-DV=3", NULL, &program));
    SHOW(clBuildProgram(program, 0, NULL, "-DV=3 -no-such-option", NULL, NULL));
    SHOW(clBuildProgram(NULL, 0, NULL, "-DV=3", NULL, NULL));
    clReleaseProgram(program);
}

struct called {
    atomic_int times;
    cl_program program;
    cl_build_status status;
};

static void note_call(cl_program program, void *data) {
    struct called *called = data;
    called->program = program;
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS, sizeof called->status,
                          &called->status, NULL);
    called->times++;
}

static void show_call(struct called *called, cl_program program) {
    for (int waited = 0; !called->times && waited < 6000; waited++)
        usleep(10000);
    printf("called %d times, status %d\n", called->times, called->status);
    SHOW(!program || called->program == program);
}

static void callbacks(void) {
    const char *options[] = {"-DV=7", "-DV=nonsense"};
    for (size_t place = 0; place < COUNT(options); place++) {
        struct called called = {0};
        cl_program program = from_source(plain_source);
        cl_int status = clBuildProgram(program, 0, NULL, options[place], note_call, &called);
        SHOW(status);
        show_call(&called, program);
        SHOW(value_on(program, device));
        clReleaseProgram(program);
    }
}

static cl_program compiled(const char *source, const char *header_text) {
    const char *name = "v.h";
    cl_program program = from_source(source), header = from_source(header_text);
    SHOW(clCompileProgram(program, 0, NULL, "-DW=1", 1, &header, &name, NULL, NULL));
    clReleaseProgram(header);
    show_program(program);
    return program;
}

static cl_program linked(const char *options, cl_uint count, const cl_program *inputs) {
    cl_int status = 0;
    struct called called = {0};
    cl_program program =
        clLinkProgram(context, 0, NULL, options, count, inputs, note_call, &called, &status);
    SHOW(status);
    show_call(&called, program);
    show_program(program);
    return program;
}

static void linking(void) {
    const char *headers[] = {"#define V 10\n", "#define V 20\n", "#define V 10\n"};
    // The last is a miss whose input is a hit. PoCL rejects its option, yet calls back.
    const char *options[] = {NULL, NULL, "-cl-denorms-are-zero"};
    for (size_t place = 0; place < COUNT(headers); place++) {
        cl_program object =
            compiled("#include \"v.h\"\n__kernel void k(__global int *out) { *out = V + W; }",
                     headers[place]);
        cl_program program = linked(options[place], 1, &object);
        clReleaseProgram(object);
        show_kernels(program);
        SHOW(value_on(program, device));
        clReleaseProgram(program);
    }
}

static void kernels_of_objects(void) {
    cl_program programs[2] = {from_source(plain_source)};
    cl_int error = 0;
    cl_uint count = 0;
    SHOW(clCompileProgram(programs[0], 0, NULL, "-DV=25", 0, NULL, NULL, NULL, NULL));
    programs[1] = linked("-create-library", 1, programs);
    for (size_t place = 0; place < COUNT(programs); place++) {
        ASK(CL_PROGRAM_NUM_KERNELS, clGetProgramInfo, programs[place]);
        ASK(CL_PROGRAM_KERNEL_NAMES, clGetProgramInfo, programs[place]);
        if (!is_driver("Intel(R) OpenCL")) { // which crashes
            SHOW(clCreateKernelsInProgram(programs[place], 0, NULL, &count));
            SHOW(count);
            cl_kernel kernel = clCreateKernel(programs[place], "k", &error);
            SHOW(kernel ? clReleaseKernel(kernel) : error);
        }
        clReleaseProgram(programs[place]);
    }
}

static void building_a_link(void) {
    cl_program object = compiled(
        "#ifndef V\n#include \"v.h\"\n#endif\n__kernel void k(__global int *out) { *out = V + W; }",
        "#define V 10\n");
    cl_program program = linked(NULL, 1, &object);
    SHOW(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    SHOW(value_on(program, device));
    clReleaseProgram(program);
    SHOW(clBuildProgram(object, 0, NULL, "-DV=10 -DW=1", NULL, NULL));
    SHOW(value_on(object, device));
    clReleaseProgram(object);
}

static void building_a_link_badly(void) {
    const char *options[] = {"-DW=3", "-no-such-option", ""};
    cl_program object = from_source(plain_source);
    SHOW(clCompileProgram(object, 0, NULL, "-DV=17", 0, NULL, NULL, NULL, NULL));
    cl_program program = linked("", 1, &object);
    for (size_t place = 0; place < COUNT(options); place++) {
        SHOW(clBuildProgram(program, 0, NULL, options[place], NULL, NULL));
        ASK(CL_PROGRAM_BUILD_STATUS, clGetProgramBuildInfo, program, device);
        ASK(CL_PROGRAM_BUILD_OPTIONS, clGetProgramBuildInfo, program, device);
        // Some drivers crash on a program that has failed once. rusticl keeps a launched kernel.
        if (place < 2 && !is_driver("rusticl"))
            SHOW(value_on(program, device));
    }
    clReleaseProgram(program);
    clReleaseProgram(object);
}

static void compiling_without_options(void) {
    cl_program object = from_source(source_with_default);
    SHOW(clCompileProgram(object, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL));
    show_program(object);
    cl_program program = linked("", 1, &object);
    show_kernels(program);
    clReleaseProgram(program);
    clReleaseProgram(object);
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
    cl_program program = linked(getenv("LINK_OPTION"), 1, &object);
    SHOW(value_on(program, device));
}

static void uneven_groups(void) {
    const char *options[] = {"-DV=1 -cl-std=CL3.0", "-DV=1",
                             "-DV=1 -cl-std=CL3.0 -cl-uniform-work-group-size"};
    size_t items = 10, group = 4;
    for (size_t place = 0; place < 2 * COUNT(options); place++) {
        cl_program object = from_source(plain_source);
        clCompileProgram(object, 0, NULL, options[place / 2], 0, NULL, NULL, NULL, NULL);
        cl_program program = linked(place % 2 ? "-cl-std=CL3.0" : NULL, 1, &object);
        cl_kernel kernel = clCreateKernel(program, "k", NULL);
        cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
        cl_mem out = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
        clSetKernelArg(kernel, 0, sizeof(cl_mem), &out);
        printf("uneven: %d\n",
               clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL));
    }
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

static void libraries(void) {
    cl_program function = compiled("#include \"v.h\"\nint f(void) { return V; }", "#define V 30\n");
    cl_program inputs[] = {
        compiled("int f(void);\n__kernel void k(__global int *out) { *out = f() + W; }", "\n"),
        linked("-create-library", 1, &function),
    };
    cl_program program = linked(getenv("LINK_OPTION") ? getenv("LINK_OPTION") : "", 2, inputs);
    show_kernels(program);
    SHOW(value_on(program, device));
    clReleaseProgram(program);
    clReleaseProgram(function);
    clReleaseProgram(inputs[0]);
    clReleaseProgram(inputs[1]);
}

static void il(void) {
    size_t size = 0;
    char *module = read_file("k.spv", &size);
    open_driver();
    for (int value = 0; value < 3; value++) {
        __typeof__(clCreateProgramWithIL) *create =
            value == 1 ? extension("clCreateProgramWithILKHR") : clCreateProgramWithIL;
        cl_program program = create(context, module, size, NULL);
        // SYCL's runtime has asked for this core function by its name.
        __typeof__(clSetProgramSpecializationConstant) *setter =
            extension("clSetProgramSpecializationConstant");
        for (int set = 1; set <= value; set++)
            SHOW((set == 2 && setter ? setter : clSetProgramSpecializationConstant)(
                program, 1, sizeof set, &set));
        SHOW(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
        ASK(CL_PROGRAM_IL, clGetProgramInfo, program);
        show_program(program);
        show_kernels(program);
        SHOW(value_on(program, device));
        clReleaseProgram(program);
    }
    free(module);
}

static void il_again(void) {
    const char *options[] = {"", "", "-cl-mad-enable", ""};
    size_t size = 0;
    char *module = read_file("k.spv", &size);
    open_driver();
    cl_program program = clCreateProgramWithIL(context, module, size, NULL);
    for (int value = 3; value < 7; value++) {
        SHOW(clSetProgramSpecializationConstant(program, 1, sizeof value, &value));
        SHOW(clBuildProgram(program, 0, NULL, options[value - 3], NULL, NULL));
        SHOW(value_on(program, device));
    }
    cl_program fresh = clCreateProgramWithIL(context, module, size, NULL);
    SHOW(clSetProgramSpecializationConstant(fresh, 1, sizeof(int), &(int){5}));
    SHOW(clBuildProgram(fresh, 0, NULL, "-cl-mad-enable", NULL, NULL));
    SHOW(value_on(fresh, device));
    free(module);
}

// Saves the binary to a file, as a program with a cache of its own would.
static void save_binary(cl_program program, cl_uint place) {
    size_t sizes[2] = {0, 0}, size = 0;
    SHOW(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, &size));
    printf("%zu bytes of sizes: %d %d\n", size, sizes[0] > 0, sizes[1] > 0);
    unsigned char *binaries[2] = {malloc(sizes[0] + 1), malloc(sizes[1] + 1)};
    SHOW(clGetProgramInfo(program, CL_PROGRAM_BINARIES, size, binaries, NULL));
    FILE *file = fopen("saved.bin", "wb");
    fwrite(binaries[place], 1, sizes[place], file);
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

static void header(void) {
    cl_program program =
        built("#include \"v.h\"\n__kernel void k(__global int *out) { *out = V; }", NULL);
    ASK(CL_PROGRAM_BUILD_OPTIONS, clGetProgramBuildInfo, program, device);
    SHOW(value_on(program, device));
    clReleaseProgram(program);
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
        show_kernels(program);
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
        SITUATION(queries),
        SITUATION(references),
        SITUATION(building_again),
        SITUATION(building_with_a_kernel),
        SITUATION(building_a_link),
        SITUATION(building_a_link_badly),
        SITUATION(compiling_without_options),
        SITUATION(building_after_an_edit),
        SITUATION(linking_after_an_edit),
        SITUATION(uneven_groups),
        SITUATION(global_variables),
        SITUATION(header_on_the_path),
        SITUATION(all_kernels),
        SITUATION(change_directory),
        SITUATION(second_loader),
        SITUATION(starting_a_child),
        SITUATION(errors),
        SITUATION(callbacks),
        SITUATION(linking),
        SITUATION(kernels_of_objects),
        SITUATION(libraries),
        SITUATION(il),
        SITUATION(il_again),
        SITUATION(tuning),
        SITUATION(building_in_steps),
        SITUATION(building_for_a_sub_device),
        SITUATION(listing_a_device_twice),
        SITUATION(saving),
        SITUATION(loading),
        SITUATION(header),
        SITUATION(counted_nuls),
        SITUATION(subsets),
        SITUATION(sub_devices),
        SITUATION(one_device_after_another),
    };
    return count < 2 ? 2 : run_situations(words + 1, all, COUNT(all));
}
