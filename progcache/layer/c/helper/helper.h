// Starts the helper process, and opens channels to it.
#pragma once

#include "helper/channel.h"

// Records the environment as the drivers saw it. Returns false if it names no Python for a helper.
bool prepare_helper(void);

// These let the helper start up before the first build. After `run` or `env` it starts while the
// driver does. Under `enable --system` it waits for a context, as many programs only list devices.
// Neither starts it if the program has a permit to count its own builds, or after the third.
void start_helper_early(void);
void start_helper_for_a_context(void);
void start_helper_only_for_builds(void);

// Tells `progcache run` that a build went without the helper, and warns if no helper can start.
void report_no_answer(void);

// Each build has a channel of its own, so that threads and forked processes build side by side.
bool open_channel(struct channel *channel);
void close_channel(struct channel *channel);
bool is_conversing(void); // whether any thread has a channel open
