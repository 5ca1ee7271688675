// One rank of a one-sided group, called as NCCL calls it. Whatever returns no Result must succeed.
#pragma once

#include "plugin/harness/session.h"
#include "tool/loader/one_sided.h"

namespace weft::test {

using loader::OneSided;
using loader::Place;
using loader::Signal;
using loader::Window;

struct Roster;  // What the ranks share without the plugin.

class Member {
 public:
  Member(Roster& roster, int rank, int version);
  Member(const Member&) = delete;
  ~Member() { close(); }

  OneSided& rma() const { return *rma_; }
  int ranks() const;

  Window* share(Bytes bytes, std::uint64_t flags = 0, int type = abi::kPtrHost);
  Window* share_signals(Bytes bytes, int type = abi::kPtrHost) {
    return share(bytes, abi::kMemoryForceStrongOrder, type);
  }
  Request* put(Place from, Place to, std::size_t size, int rank, std::optional<Signal> signal = {});
  bool done(Request* request);
  void wait(Request* request, Where where = Where::current());
  // Each drives progress meanwhile.
  void await(const char* what, const std::function<bool()>& holds, Where where = Where::current());
  void meet(Where where = Where::current());

  // Deregisters every window first, so call it before their memory goes.
  void close();

 private:
  Roster& roster_;
  Session net_;
  std::unique_ptr<OneSided> rma_;
  std::vector<Window*> windows_;
  int meetings_ = 0;
};

// Word `index` of a window in host memory.
std::uint64_t word_at(Bytes signals, std::size_t index);

void run_group(const Job& job, int ranks, const std::function<void(Rank&, Member&)>& role,
               int version = abi::kNewestRma);

}  // namespace weft::test
