// The builds that the helper is still to count, after the program has gone on from them.
// The helper sends a byte over its control socket for each one that it has counted.
#pragma once

#include "helper/channel.h"

void begin_backlog(struct socket control); // for a new helper; the caller holds HELPER_LOCK
void add_to_backlog(void);
bool is_backlog_full(void);
