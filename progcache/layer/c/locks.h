// The locks of the layer's own state. A fork waits for all of them, so the child finds none held.
#pragma once

// A thread that needs two takes them in this order.
enum lock { ATTACH_LOCK, HELPER_LOCK, LATE_LOCK, RECORDS_LOCK, STEERING_LOCK, LOCKS };

void take_lock(enum lock lock);
void give_lock(enum lock lock);
