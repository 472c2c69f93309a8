// A program that may die of starting a process can be left without the layer, by its name.
#pragma once

#include <stdbool.h>

// Whether PROGCACHE_EXCLUDE names all of this executable's builds, and the process is confined.
// Elsewhere the helper starts, and counts those builds.
bool is_confined_and_excluded(void);
