// The kernel's id of a thread.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace weft {

// Returns the calling thread's id. glibc has gettid only from 2.30.
inline pid_t this_thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

}  // namespace weft
