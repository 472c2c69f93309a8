// What steers a driver from outside a build: the variables, and the settings files in the working
// directory. A driver may keep what it has read once, so a change counts even after it is undone.
#pragma once

#include "message.h"

// Notes them as they are at the first use of OpenCL. Returns the variables, each with its NUL.
const struct buffer *prepare_steering(void);

// Before each call in which a driver may read them.
void note_changes(void);

// The variables and the files at the first use, the names of those that have differed since, and
// the variables now.
void put_environments(struct buffer *message);
