// What programs do with threads, processes, descriptors and signals.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static char **command_line;

static void one(void) {
    SHOW(value_of("-DV=1"));
}

static void two(void) {
    SHOW(value_of("-DV=2"));
}

static void opening(void) {
    open_driver();
}

static void pause_here(void) {
    SHOW(getchar());
}

static cl_program shared_program;

static void *build_in_thread(void *argument) {
    int *number = argument;
    char options[32];
    snprintf(options, sizeof options, "-DV=%d", *number % 3 + 1);
    cl_program program = built(plain_source, options);
    for (int round = 0; round < 20; round++) {
        cl_uint count = 0;
        clRetainProgram(shared_program);
        clGetProgramInfo(shared_program, CL_PROGRAM_REFERENCE_COUNT, sizeof count, &count, NULL);
        clReleaseProgram(shared_program);
    }
    *number = value_on(program, device);
    clReleaseProgram(program);
    return NULL;
}

static void threads(void) {
    pthread_t started[6];
    int numbers[COUNT(started)];
    shared_program = built(plain_source, "-DV=1");
    for (size_t index = 0; index < COUNT(started); index++) {
        numbers[index] = (int)index;
        pthread_create(&started[index], NULL, build_in_thread, &numbers[index]);
    }
    for (size_t index = 0; index < COUNT(started); index++) {
        pthread_join(started[index], NULL);
        SHOW(numbers[index]);
    }
    clReleaseProgram(shared_program);
}

static void forking(void) {
    int status = 0;
    one();
    pid_t child = fork();
    if (!child)
        _exit(value_of("-DV=2"));
    SHOW(value_of("-DV=3"));
    SHOW(wait(&status) == child);
    SHOW(WEXITSTATUS(status));
}

static void executing(void) {
    one();
    execl(command_line[0], command_line[0], "two", "no_children", NULL);
}

// Reuses the layer's descriptors for a file, which the layer must neither write to nor close.
static void closing_everything(void) {
    struct stat file;
    int still_open = 0;
    one();
    closefrom(3);
    for (int opened = 0; opened < 200; opened++)
        open("untouched", O_WRONLY | O_CREAT | O_APPEND, 0600);
    two();
    for (int number = 3; number < 203; number++)
        still_open += !fstat(number, &file) && S_ISREG(file.st_mode) && !file.st_size;
    SHOW(still_open);
}

static void closing_standard_files(void) {
    int output = dup(STDOUT_FILENO);
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    int value = value_of("-DV=1"), first = dup(output);
    dup2(output, STDOUT_FILENO);
    SHOW(first);
    SHOW(value);
}

static void pipe_ends(void) {
    int ends[2];
    SHOW(pipe(ends));
    one();
    close(ends[1]);
    SHOW(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 0));
}

static volatile sig_atomic_t signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

static void watching_signals(void) {
    signal(SIGCHLD, count_signal);
    signal(SIGPIPE, count_signal);
}

static void adopting_orphans(void) {
    SHOW(prctl(PR_SET_CHILD_SUBREAPER, 1));
}

static void freeing_memory(void) {
    size_t size = 512 << 20;
    char *volatile memory = malloc(size);
    memset(memory, 1, size);
    one();
    free(memory);
}

static void null_options(void) {
    cl_program program = built("__kernel void k(__global int *out) { *out = 5; }", NULL);
    SHOW(value_on(program, device));
}

static void no_children(void) {
    SHOW(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    SHOW(signals);
}

static void changing_directory(void) {
    const char *source = "#include \"v.h\"\n__kernel void k(__global int *out) { *out = V; }";
    const char *directories[] = {"first", "../zweites Verzeichnis é"};
    open_driver();
    for (size_t index = 0; index < COUNT(directories); index++) {
        SHOW(chdir(directories[index]));
        cl_program program = built(source, "-I include");
        SHOW(value_on(program, device));
        clReleaseProgram(program);
    }
}

static void changing_a_variable(void) {
    open_driver();
    setenv("OCLGRIND_BUILD_OPTIONS", "-UV -DV=2", 1);
    one();
}

// Changes a variable and the directory for one call. The driver may remember what it saw then.
static void changing_for_one_call(void) {
    const char *call = getenv("CALL"), *variable = getenv("VARIABLE");
    cl_platform_id platform = NULL;
    open_driver();
    clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
    const cl_context_properties chosen[] = {CL_CONTEXT_PLATFORM, (intptr_t)platform, 0};
    cl_program unbuilt = from_source(plain_source);
    setenv(variable, "1", 1);
    if (chdir("elsewhere"))
        abort();
    if (!strcmp(call, "devices"))
        SHOW(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    if (!strcmp(call, "context"))
        SHOW(clReleaseContext(clCreateContext(chosen, 1, &device, NULL, NULL, NULL)));
    if (!strcmp(call, "type"))
        SHOW(clReleaseContext(
            clCreateContextFromType(chosen, CL_DEVICE_TYPE_ALL, NULL, NULL, NULL)));
    if (!strcmp(call, "build"))
        SHOW(clBuildProgram(unbuilt, 1, NULL, NULL, NULL, NULL)); // which the driver refuses
    clReleaseProgram(unbuilt);
    unsetenv(variable);
    if (chdir(".."))
        abort();
    one();
}

static void *build_with_a_header(void *argument) {
    int *number = argument;
    char options[32];
    snprintf(options, sizeof options, "-I . -DV=%d", *number);
    cl_program program = from_source("#include \"v.h\"\nkernel void k(global int *o) { *o = V; }");
    *number = clBuildProgram(program, 0, NULL, options, NULL, NULL);
    clReleaseProgram(program);
    return NULL;
}

// More threads build at once than there are descriptors left.
static void crowding(void) {
    pthread_t started[24];
    int numbers[COUNT(started)], failures = 0;
    one();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256});
    while (dup(STDIN_FILENO) < 243) {
    }
    for (size_t index = 0; index < COUNT(started); index++) {
        numbers[index] = (int)index;
        pthread_create(&started[index], NULL, build_with_a_header, &numbers[index]);
    }
    for (size_t index = 0; index < COUNT(started); index++) {
        pthread_join(started[index], NULL);
        failures += numbers[index] != CL_SUCCESS;
    }
    SHOW(failures);
}

int main(int count, char **words) {
    static const struct situation all[] = {
        SITUATION(one),
        SITUATION(two),
        SITUATION(opening),
        SITUATION(pause_here),
        SITUATION(threads),
        SITUATION(crowding),
        SITUATION(forking),
        SITUATION(executing),
        SITUATION(closing_everything),
        SITUATION(closing_standard_files),
        SITUATION(pipe_ends),
        SITUATION(watching_signals),
        SITUATION(adopting_orphans),
        SITUATION(freeing_memory),
        SITUATION(null_options),
        SITUATION(no_children),
        SITUATION(changing_directory),
        SITUATION(changing_a_variable),
        SITUATION(changing_for_one_call),
    };
    command_line = words;
    return count < 2 ? 2 : run_situations(words + 1, all, COUNT(all));
}
