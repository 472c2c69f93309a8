#include "confined.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static bool is_confined(void) {
    struct rlimit limit;
    return prctl(PR_GET_SECCOMP) > 0 ||
           (!getrlimit(RLIMIT_NPROC, &limit) && limit.rlim_cur <= LAYER_FEW_PROCESSES);
}

// A pattern names every build of a module if it is the module, or matches "module/" and ends in *.
static bool names_all_of(char *pattern, const char *module) {
    char label[NAME_MAX + 2];
    if (snprintf(label, sizeof label, "%s/", module) < 0)
        return false;
    pattern += strspn(pattern, " \t");
    size_t size = strlen(pattern);
    while (size && strchr(" \t\r\n", pattern[size - 1]))
        pattern[--size] = '\0';
    return size && (!strcasecmp(pattern, module) ||
                    (pattern[size - 1] == '*' && !fnmatch(pattern, label, FNM_CASEFOLD)));
}

bool is_confined_and_excluded(void) {
    const char *listed = secure_getenv("PROGCACHE_EXCLUDE");
    char path[PATH_MAX] = "";
    if (!listed || readlink("/proc/self/exe", path, sizeof path - 1) < 0 || !strrchr(path, '/'))
        return false;
    char *patterns = strdup(listed), *rest = patterns;
    bool is_excluded = false;
    for (char *pattern = NULL; !is_excluded && (pattern = strsep(&rest, ","));)
        is_excluded = names_all_of(pattern, strrchr(path, '/') + 1);
    free(patterns);
    return is_excluded && is_confined();
}
