// Tells whether another process on this host is stopped.
#pragma once

namespace weft {

// True if a signal or a debugger has stopped the process. False if its state cannot be read.
bool is_stopped(int pid);

}  // namespace weft
