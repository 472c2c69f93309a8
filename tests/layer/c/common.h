// What the test programs share. Each is a list of situations, named on its command line, and
// prints all that it sees, to be compared with a run without the layer.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define SHOW(call) printf("%s: %d\n", #call, (int)(call))
#define SITUATION(name) \
    { \
#name, name \
    }

struct situation {
    const char *name;
    void (*run)(void);
};

extern const char *const plain_source; // its kernel `k` writes V
extern cl_context context;
extern cl_device_id devices[2], device;
extern cl_uint device_count;

void open_driver(void);
cl_program from_source(const char *source);
cl_program built(const char *source, const char *options);
int launch(cl_kernel kernel, cl_device_id on);
int value_on(cl_program program, cl_device_id on); // what `k` writes, or the error
int value_of(const char *options);                 // builds and runs plain_source
// Aborts if the condition does not come true within a minute.
void wait_until(bool (*condition)(void *), void *subject);
char *read_file(const char *path, size_t *size);
int run_situations(char **names, const struct situation *all, size_t count);
