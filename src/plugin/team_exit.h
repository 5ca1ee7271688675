// Tells other ranks when this process exits successfully with RMA teams still open, as many
// programs do, so that they do not take it for dead. After any other end it sends nothing, and the
// other ranks fail, because a kernel there may be waiting for a signal from us. Thread-safe.
#pragma once

namespace weft::plugin {

class RmaComm;

void leave_at_exit(RmaComm& team);
// Undoes leave_at_exit, and must be called before the team is destroyed. It does nothing if
// leave_at_exit was never called for that team.
void cancel_leaving_at_exit(RmaComm& team);

// Calls RmaComm::leave on every open team if the exit status is 0. Called by the library's
// destructor, which runs after the application's exit handlers. The workers must still be usable.
void leave_teams_if_exit_succeeded() noexcept;

}  // namespace weft::plugin
