// Finds the installation of progcache that serves this process. The variables of `run` and `env`
// name it. Without them, the file of `enable --system` does: see machine_wide.py.
#pragma once

#include <stdbool.h>

struct installation {
    char *python, *imports; // NULL if this copy of the layer has no helper to start
    char *libraries;        // LD_LIBRARY_PATH as `run` or `env` had it, with its name; or NULL
    bool is_machine_wide;
};

struct installation find_installation(void);
bool is_a_layer_of_ours(const char *path); // of any installation

// The other copy of the layer that the variables name, as a handle for dlsym, or NULL. That copy
// then does the work, so that no build passes through two.
void *other_copy(void);
