// Watches what can steer a driver from outside a build: environment variables, and settings files
// in the working directory. A driver may keep what it read once, so even an undone change counts.
#pragma once

#include "buffer.h"

// Records the variables and files at the first use of OpenCL. Returns the variables, NUL-separated.
const struct buffer *prepare_steering(void);

// Notes which variables and files have changed. Call it before any call that may read them.
void note_changes(void);

// Writes four things: the variables at the first use, the files at the first use, the names of
// the variables and files that have changed since, and the current variables.
void put_environments(struct buffer *message);

// ocl-icd splits OPENCL_LAYERS in place, so a child process would inherit only the first layer,
// which is this one. This function puts the rest back.
void restore_layers_variable(void);
