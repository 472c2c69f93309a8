#include "helper/frames.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "opencl.h"

// These functions of CPython run no Python code, and so none of the program's signal handlers.
#define PYTHONS(X) \
    X(void *, PyInterpreterState_Head, void) \
    X(void *, PyInterpreterState_Next, void *) \
    X(void *, PyGILState_GetThisThreadState, void) \
    X(int, PyGILState_Ensure, void) \
    X(void, PyGILState_Release, int) \
    X(void *, PyErr_Occurred, void) \
    X(void, PyErr_Clear, void) \
    X(void *, PyEval_GetFrame, void) \
    X(int, PyFrame_GetLineNumber, void *) \
    X(void *, PyObject_GetAttrString, void *, const char *) \
    X(void *, PyDict_GetItemString, void *, const char *) \
    X(void *, PyUnicode_EncodeFSDefault, void *) \
    X(char *, PyBytes_AsString, void *) \
    X(void, Py_DecRef, void *)

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
struct python {
    PYTHONS(MEMBER)
};

static bool find_python(struct python *python) {
    bool has_all = true;
#define FIND(result, name, ...) \
    python->name = (result(*)(__VA_ARGS__))as_function(dlsym(RTLD_DEFAULT, #name)); \
    has_all &= python->name != NULL;
    PYTHONS(FIND)
    if (!has_all)
        dlerror(); // the program must not find our error here
    return has_all;
}

// Other libraries may hold locks of their own, under which it is not safe to wait for Python's.
static bool is_called_by_pyopencl(const struct buffer *callers) {
    for (size_t at = 0; at < callers->size; at += strlen(callers->data + at) + 1)
        if (at && !strstr(callers->data + at, "/libOpenCL"))
            return strstr(callers->data + at, "/pyopencl/_cl.");
    return false;
}

static void add_text(const struct python *python, struct buffer *callers, void *object) {
    void *bytes = object ? python->PyUnicode_EncodeFSDefault(object) : NULL;
    const char *text = bytes ? python->PyBytes_AsString(bytes) : "";
    append(callers, text, strlen(text) + 1);
    python->Py_DecRef(bytes);
    python->PyErr_Clear(); // the object may be None
}

static void *attribute(const struct python *python, void *object, const char *name) {
    void *found = object ? python->PyObject_GetAttrString(object, name) : NULL;
    python->Py_DecRef(found); // a running frame keeps all that we ask for alive
    python->PyErr_Clear();
    return found;
}

void add_python_frames(struct buffer *callers) {
    struct python python;
    // With several interpreters, a thread cannot tell whether it holds Python's lock already.
    if (!is_called_by_pyopencl(callers) || !find_python(&python) ||
        !python.PyGILState_GetThisThreadState() ||
        python.PyInterpreterState_Next(python.PyInterpreterState_Head()))
        return;
    int state = python.PyGILState_Ensure();
    void *frame = python.PyErr_Occurred() ? NULL : python.PyEval_GetFrame();
    append(callers, "", 1);
    for (int depth = 0; frame && depth < LAYER_STACK_FRAMES; depth++) {
        void *globals = attribute(&python, frame, "f_globals");
        if (!globals) // the outermost frame leads to None
            break;
        add_text(&python, callers, python.PyDict_GetItemString(globals, "__name__"));
        add_text(&python, callers, python.PyDict_GetItemString(globals, "__package__"));
        add_text(&python, callers,
                 attribute(&python, attribute(&python, frame, "f_code"), "co_filename"));
        char line[16] = "";
        (void)snprintf(line, sizeof line, "%d", python.PyFrame_GetLineNumber(frame));
        append(callers, line, strlen(line) + 1);
        frame = attribute(&python, frame, "f_back");
    }
    python.PyGILState_Release(state);
}
