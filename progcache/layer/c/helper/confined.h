// When a program gets no helper: the cache is off, or the program may die of starting a process.
#pragma once

#include <stdbool.h>

bool is_turned_off(void); // by PROGCACHE_DISABLE

// Whether this thread has a seccomp filter that the parent lacks; see system/confinement.py.
bool has_own_filter(void);

// Whether PROGCACHE_EXCLUDE names all of this executable's builds, and the process is confined.
// Elsewhere the helper starts, and counts those builds.
bool is_confined_and_excluded(void);
