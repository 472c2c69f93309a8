// A program's first steps, for tracing what the driver reads: it builds, compiles, links, runs
// and loads. The headers that it looks for are found nowhere, so that every place is tried.
#include "common.h"

#define LOOKS \
    "#if __has_include(\"quoted.h\") || __has_include(<angled.h>) || __has_include(\"../up.h\")\n" \
    "#endif\n"
#define KERNEL "__kernel void k(__global int *out) { *out = V + sin((float)*out * 0); }"

static int load_and_run(cl_program program) {
    size_t size = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    const unsigned char *binary = malloc(size);
    clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    program = clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL);
    return clBuildProgram(program, 0, NULL, NULL, NULL, NULL) || value_on(program, device) < 0;
}

int main(void) {
    const char *name = "embedded.h";
    cl_program whole = built(LOOKS "#include \"v.h\"\n" KERNEL, "-I inc");
    cl_program header = from_source(LOOKS "#define V 1\n");
    cl_program object = from_source(LOOKS "#include \"embedded.h\"\n" KERNEL);
    if (clCompileProgram(object, 0, NULL, "-I inc", 1, &header, &name, NULL, NULL))
        return 1;
    cl_program linked = clLinkProgram(context, 0, NULL, NULL, 1, &object, NULL, NULL, NULL);
    return value_on(whole, device) < 0 || value_on(linked, device) < 0 || load_and_run(whole);
}
