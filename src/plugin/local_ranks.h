// Finds the other processes of this job on this host, and carries an inquiry's messages to them.
//
// Each process has one abstract Unix datagram socket, which is no network port and leaves nothing
// behind. NCCL's ranks reach each other by such sockets too. Only the same user's datagrams are
// read.
#pragma once

#include <unistd.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/unique_fd.h"
#include "diagnosis/observation.h"

namespace weft::plugin {

class LocalRanks {
 public:
  // Two processes belong to one job while they share a group, which is a communicator or a launch.
  using Groups = std::set<std::uint64_t>;
  using Deliver = std::function<void(ProcessId from, std::string_view message)>;

  // If no socket can be made, the process knows no other rank of its host.
  LocalRanks(ProcessId self, std::string_view host_key);

  // Tells the host's other processes our name and groups, if those have changed.
  void announce(const ProcessName& self, const Groups& groups);
  bool knows(ProcessId id) const { return members_.contains(id); }
  // Forgets a process that had ended well before `active_at`, when this one was last active.
  std::vector<diagnosis::Contact> contacts(Time now, Time active_at);
  bool is_alone() const { return others().empty(); }

  void send(ProcessId to, std::string_view message);
  void flush();  // Sends what is queued, except to a process whose socket is full.
  void receive(const Deliver& deliver);

 private:
  enum class Part : std::uint8_t { greeting, reply, message };
  struct Member {
    ProcessName name;
    pid_t pid;  // Its PID as we see it, or zero if it is in another PID namespace.
    Groups groups;
    std::optional<Time> found_ended_at;
  };

  std::vector<ProcessId> others() const;
  bool shares_a_group(const Groups& theirs) const;
  void queue(ProcessId to, Part part, std::string_view bytes);
  void greet(ProcessId to, Part part);
  void on_greeting(ProcessId from, pid_t pid, Part part, std::string_view bytes);
  bool receive_one(const Deliver& deliver);
  diagnosis::Contact::State state_of(ProcessId id, pid_t pid) const;
  // Gives zero, or the errno.
  int transmit(ProcessId to, std::string_view datagram) const;

  const std::string prefix_;  // What the names of this user's sockets on this host start with.
  ProcessName self_;
  UniqueFd socket_;
  Groups groups_;
  std::map<ProcessId, Member> members_;
  std::map<ProcessId, std::string> unsent_;  // The parts of each process's next datagram.
  std::vector<std::byte> inbox_;
};

}  // namespace weft::plugin
