// Starting the helper, and reaching it.
#pragma once

#include "message.h"
#include "opencl.h"

// Notes the environment as the drivers saw it. False if it names no helper.
bool prepare_helper(void);
void start_helper(void);

// The address of a function in the library of the device's driver.
table_entry driver_function(cl_device_id device);

// Tells `progcache run` of a build that the helper did not see through.
void report_uncached(void);

// Each build has a channel of its own, so that threads and forked processes build side by side.
bool open_channel(struct channel *channel);
void close_channel(struct channel *channel);
