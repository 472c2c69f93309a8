#include "helper/confined.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "buffer.h"

bool is_turned_off(void) {
    static const char *const yes[] = {"1", "yes", "y", "true", "on"}; // as in settings/parsers.py
    const char *value = secure_getenv("PROGCACHE_DISABLE");
    char word[8], more = 0;
    if (!value || sscanf(value, "%7s %c", word, &more) != 1)
        return false;
    for (size_t index = 0; index < sizeof yes / sizeof *yes; index++)
        if (!strcasecmp(word, yes[index]))
            return true;
    return false;
}

// Adds the seccomp mode to the number of filters, which Linux has told only since 5.9.
static long filters_in(const char *path, long unknown) {
    struct buffer status = {0};
    append_file(&status, path);
    const char *line = extend(&status, 1) ? strstr(status.data, "\nSeccomp") : NULL;
    long sum = line ? 0 : unknown;
    for (; line; line = strstr(line + 1, "\nSeccomp"))
        sum += strtol(line + strcspn(line, "\t"), NULL, 10);
    discard(&status);
    return sum;
}

bool has_own_filter(void) {
    char of_parent[32];
    long ours = filters_in("/proc/thread-self/status", 0);
    return ours && snprintf(of_parent, sizeof of_parent, "/proc/%d/status", getppid()) > 0 &&
           ours > filters_in(of_parent, ours);
}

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
