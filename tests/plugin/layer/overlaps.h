// Finds the calls to libfabric that two threads make at once although the domain's threading and
// progress models forbid it. The caller serialises its use of this class.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

namespace weft::test::layer {

// True for a call that posts an operation or reads a completion queue. Any other is a control call.
inline bool is_transfer(std::string_view call) {
  static const auto& transfers = *new std::set<std::string_view>{
      "recv", "senddata", "tsenddata", "write", "writedata", "read", "cq_read", "cq_readerr"};
  return transfers.contains(call);
}

// Objects whose calls must not overlap form a group. Under FI_THREAD_DOMAIN that is a whole domain.
// Under FI_THREAD_COMPLETION it is an endpoint with its queues and its address vector, and whatever
// else is bound to those. Control calls count only under FI_PROGRESS_CONTROL_UNIFIED. Calls on the
// domain itself may overlap even then, because the releases that are given that model lock it.
class Overlaps {
 public:
  void add_domain(const void* domain, const fi_domain_attr& attributes) {
    constexpr int kControlUnified = FI_PROGRESS_MANUAL + 1;  // Older headers lack the name.
    members_[domain] = {++groups_, attributes.threading,
                        attributes.control_progress == kControlUnified, true};
  }

  void add(const void* object, const void* parent) {
    Member member = members_[parent];
    member.is_domain = false;
    if (member.threading != FI_THREAD_DOMAIN) member.group = ++groups_;
    members_[object] = member;
  }

  void bind(const void* endpoint, const void* target) {
    const int from = members_[endpoint].group, to = members_[target].group;
    for (auto& [object, member] : members_) {
      if (member.group == from) member.group = to;
    }
    for (Active& call : active_) {
      if (call.group == from) call.group = to;
    }
  }

  // Notes that the calling thread is in `call`, until it calls `leave`.
  void enter(std::string_view call, const void* object) {
    const Member& member = members_[object];
    if (member.threading == FI_THREAD_SAFE || !(member.unified || is_transfer(call))) return;
    if (member.is_domain && member.threading != FI_THREAD_DOMAIN) return;
    for (const Active& other : active_) {
      if (other.group != member.group) continue;
      const auto [first, second] = std::minmax(call, other.call);
      found_.insert(std::string(first).append(" and ").append(second));
    }
    active_.push_back({call, member.group, std::this_thread::get_id()});
  }

  void leave() {
    active_.remove_if([](const Active& call) { return call.thread == std::this_thread::get_id(); });
  }

  std::set<std::string> take() { return std::exchange(found_, {}); }

 private:
  struct Member {
    int group = 0;
    fi_threading threading = FI_THREAD_SAFE;
    bool unified = false;
    bool is_domain = false;
  };
  struct Active {
    std::string_view call;
    int group;
    std::thread::id thread;
  };

  std::map<const void*, Member> members_;
  int groups_ = 0;
  std::list<Active> active_;
  std::set<std::string> found_;
};

}  // namespace weft::test::layer
