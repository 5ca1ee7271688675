// Many programs exit without destroying their communicators. If such an exit is a success, the
// process leaves its open groups, so that their other ranks do not take it for dead. After any
// other end it says nothing, and they fail: a kernel there may be waiting for its signal.
// Thread-safe.
#pragma once

namespace weft::plugin {

class RmaComm;

void leave_at_exit(RmaComm& team);
// Must precede the group's destruction. It does nothing for a group that was never named above.
void cancel_leaving_at_exit(RmaComm& team);

// For the library's destructor, which runs after the application's exit handlers. The workers must
// still be usable.
void leave_teams_if_exit_succeeded() noexcept;

}  // namespace weft::plugin
