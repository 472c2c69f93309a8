// Starts the helper process, and opens channels to it.
#pragma once

#include "message.h"
#include "opencl.h"

// Records the environment as the drivers saw it. Returns false if it names no Python for a helper.
bool prepare_helper(void);
void start_helper(void);

// The address of a function in the library of the device's driver.
table_entry driver_function(cl_device_id device);

// Tells `progcache run` that a build went without the cache because the helper did not finish it.
void report_uncached(void);

// Each build has a channel of its own, so that threads and forked processes build side by side.
bool open_channel(struct channel *channel);
void close_channel(struct channel *channel);
bool is_conversing(void); // whether any thread has a channel open
