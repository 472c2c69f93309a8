// Starts the helper process, and opens channels to it.
#pragma once

#include "helper/channel.h"

// Records the environment as the drivers saw it. Returns false if it names no Python for a helper.
bool prepare_helper(void);

// Lets the helper start up while the driver does. It does not start if the program has a permit to
// count its own builds, or if the second function was called.
void start_helper_early(void);
void start_helper_only_for_builds(void);

void report_no_answer(void); // tells `progcache run` that a build went without the helper

// Each build has a channel of its own, so that threads and forked processes build side by side.
bool open_channel(struct channel *channel);
void close_channel(struct channel *channel);
bool is_conversing(void); // whether any thread has a channel open
