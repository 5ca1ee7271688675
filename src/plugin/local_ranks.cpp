// The datagrams between the ranks of one host. Each starts with its sender's id, and holds several
// parts, because the kernel may queue as few as ten datagrams for a socket.
#include "plugin/local_ranks.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <fstream>

#include "common/format.h"
#include "common/process_state.h"
#include "common/text.h"
#include "engine/wire/codec.h"
#include "engine/wire/immediate.h"

namespace weft::plugin {
namespace {

constexpr std::size_t kLargestDatagram = 32 << 10;
constexpr std::size_t kMostGroups = 1024;

struct SocketAddress {
  SocketAddress(const std::string& prefix, ProcessId id) {
    const std::string name = formatted("{}{:x}", prefix, static_cast<std::uint64_t>(id));
    // A name that starts with a zero byte is abstract.
    size = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path{}};
  socklen_t size;
};

void append_record(std::string& bytes, const auto& record) {
  bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
}

}  // namespace

LocalRanks::LocalRanks(ProcessId self, std::string_view host_key)
    : prefix_(formatted("weft-{}/{}/{:x}/", wire::kVersion, getuid(), stable_hash(host_key))),
      self_{.id = self},
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  const SocketAddress own(prefix_, self);
  const int on = 1;
  if (setsockopt(socket_.number(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      bind(socket_.number(), own.get(), own.size) != 0)
    socket_ = UniqueFd();
}

std::vector<ProcessId> LocalRanks::others() const {
  std::vector<ProcessId> found;
  const std::string listed = " @" + prefix_;
  std::ifstream sockets("/proc/self/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const std::size_t at = line.find(listed);
    if (at == std::string::npos) continue;
    std::uint64_t id = 0;
    std::from_chars(line.data() + at + listed.size(), line.data() + line.size(), id, 16);
    if (ProcessId{id} != self_.id) found.push_back(ProcessId{id});
  }
  return found;
}

bool LocalRanks::shares_a_group(const Groups& theirs) const {
  return std::ranges::any_of(theirs, [&](std::uint64_t group) { return groups_.contains(group); });
}

void LocalRanks::announce(const ProcessName& self, const Groups& groups) {
  if (!socket_.is_open() || (groups == groups_ && self.rank == self_.rank)) return;
  self_ = self;
  groups_ = groups;
  // A process that has left all groups has nothing to tell any but their members.
  if (!groups.empty()) {
    for (const ProcessId other : others()) {
      if (!knows(other)) greet(other, Part::greeting);
    }
  }
  for (const auto& [id, member] : members_) greet(id, Part::greeting);
  std::erase_if(members_, [&](const auto& one) { return !shares_a_group(one.second.groups); });
}

void LocalRanks::greet(ProcessId to, Part part) {
  std::string bytes;
  append_record(bytes, self_);
  for (std::size_t count = 0; const std::uint64_t group : groups_) {
    if (++count <= kMostGroups) append_record(bytes, group);
  }
  queue(to, part, bytes);
}

void LocalRanks::on_greeting(ProcessId from, pid_t pid, Part part, std::string_view bytes) {
  wire::Reader reader(std::as_bytes(std::span(bytes)));
  Member member{.pid = pid};
  if (!reader.get(member.name)) return;
  for (std::uint64_t group = 0; reader.get(group);) member.groups.insert(group);
  members_.erase(from);
  if (!shares_a_group(member.groups)) return;
  members_.emplace(from, std::move(member));
  if (part == Part::greeting) greet(from, Part::reply);
}

diagnosis::Contact::State LocalRanks::state_of(ProcessId id, pid_t pid) const {
  using enum diagnosis::Contact::State;
  // Connecting a datagram socket sends nothing, and shows whether the other socket still exists.
  const UniqueFd probe(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const SocketAddress its(prefix_, id);
  if (connect(probe.number(), its.get(), its.size) != 0 && errno == ECONNREFUSED) return ended;
  if (pid == 0) return running;
  // A child that the process had forked keeps the socket open.
  if (kill(pid, 0) != 0 && errno == ESRCH) return ended;
  return is_stopped(pid) ? stopped : running;
}

std::vector<diagnosis::Contact> LocalRanks::contacts(Time now, Time active_at) {
  std::erase_if(members_, [&](const auto& one) {
    const std::optional<Time>& ended_at = one.second.found_ended_at;
    return ended_at && active_at > *ended_at + std::chrono::seconds(5);
  });
  std::vector<diagnosis::Contact> found;
  found.reserve(members_.size());
  for (auto& [id, member] : members_) {
    found.push_back({.name = member.name, .on_this_host = true, .state = state_of(id, member.pid)});
    if (found.back().state == diagnosis::Contact::State::ended && !member.found_ended_at)
      member.found_ended_at = now;
  }
  return found;
}

void LocalRanks::send(ProcessId to, std::string_view message) { queue(to, Part::message, message); }

// What does not fit is dropped, since its reader has then been stopped for a long time.
void LocalRanks::queue(ProcessId to, Part part, std::string_view bytes) {
  std::string& datagram = unsent_[to];
  if (datagram.empty()) append_record(datagram, self_.id);
  const std::array<std::uint16_t, 2> header{static_cast<std::uint16_t>(part),
                                            static_cast<std::uint16_t>(bytes.size())};
  if (datagram.size() + sizeof header + bytes.size() > kLargestDatagram) return;
  append_record(datagram, header);
  datagram += bytes;
}

int LocalRanks::transmit(ProcessId to, std::string_view datagram) const {
  const SocketAddress its(prefix_, to);
  const ssize_t sent =
      sendto(socket_.number(), datagram.data(), datagram.size(), MSG_NOSIGNAL, its.get(), its.size);
  return sent < 0 ? errno : 0;
}

// Reads one datagram. False if none has come.
bool LocalRanks::receive_one(const Deliver& deliver) {
  inbox_.resize(kLargestDatagram);
  iovec room{inbox_.data(), inbox_.size()};
  // There is room for the credentials alone, so the kernel drops any descriptors that were sent.
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr header{};
  header.msg_iov = &room;
  header.msg_iovlen = 1;
  header.msg_control = control.data();
  header.msg_controllen = control.size();
  const ssize_t size = recvmsg(socket_.number(), &header, MSG_CMSG_CLOEXEC);
  if (size < 0) return false;
  const cmsghdr* first = CMSG_FIRSTHDR(&header);
  if (!first || first->cmsg_type != SCM_CREDENTIALS) return true;
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(first), sizeof sender);
  wire::Reader reader({inbox_.data(), static_cast<std::size_t>(size)});
  ProcessId from{};
  if (sender.uid != getuid() || !reader.get(from)) return true;
  std::array<std::uint16_t, 2> part_and_size{};
  for (std::span<const std::byte> body;
       reader.get(part_and_size) && reader.get_bytes(part_and_size[1], body);) {
    const auto part = static_cast<Part>(part_and_size[0]);
    const std::string_view bytes(reinterpret_cast<const char*>(body.data()), body.size());
    if (part != Part::message) on_greeting(from, sender.pid, part, bytes);
    if (part == Part::message && knows(from)) deliver(from, bytes);
  }
  return true;
}

void LocalRanks::receive(const Deliver& deliver) {
  constexpr unsigned kMostDatagrams = 256;
  for (unsigned count = 0; count < kMostDatagrams && receive_one(deliver);) ++count;
}

void LocalRanks::flush() {
  std::erase_if(unsent_,
                [&](const auto& one) { return transmit(one.first, one.second) != EAGAIN; });
}

}  // namespace weft::plugin
