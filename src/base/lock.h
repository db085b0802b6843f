// The lock for what the threads of a process share, such as the tables of weights. Hold it only briefly: a
// fork waits for it, so that the child never finds it taken by a thread that is not there.
#pragma once

void shared_lock(void);
void shared_unlock(void);
