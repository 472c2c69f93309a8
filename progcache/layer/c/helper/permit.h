// Counts builds in the store's journal without a helper, for a program that needs none otherwise.
// The helper of an earlier run has left a permit for that; permits.py says what is in it.
#pragma once

#include "buffer.h"

// Writes two things: the path of this program's permit, and the text by which it knows its own.
void put_permit_names(struct buffer *message, const struct buffer *callers);

enum leave { NO_PERMIT, MAY_COUNT, MUST_WAIT }; // the last if the helper's log is on
enum leave leave_for(const struct buffer *callers);

// Returns MAY_COUNT if it has counted the build. A full journal is as good as no permit.
enum leave count_by_permit(const struct buffer *callers, bool is_own_binary);
