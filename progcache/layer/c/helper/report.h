// Adds lines to the report of `progcache run`, which cli/run/builds.py reads, and prints lines.
#pragma once

#include "buffer.h"

void prepare_report(void);
bool has_report(void);

void print_to(int stream, struct reader lines); // `stream` is the standard output or error
void print_warning(const char *text);

// Tells of builds that went without the helper. `why` needs no escapes in JSON.
void report_uncached(const char *why);
// Tells of a build that no cache could have served. `reason` is a name from values/reasons.py.
void report_counted(const char *reason, const struct buffer *callers);
