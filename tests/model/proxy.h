// The model of NCCL's proxy thread: the order in which it posts and tests requests. It follows
// sendProxyProgress, recvProxyProgress and progressOps of NCCL 2.30.7, for a GPU that needs no
// flush. tests/model/proxy_test.py compares its calls with those of real NCCL.
#pragma once

#include <deque>
#include <map>
#include <variant>
#include <vector>

#include "model/requests.h"

namespace model {

// An operation is a proxy's share of one collective, in one direction. Its progress() makes one
// visit, and returns true if anything advanced.
class SendOperation {
 public:
  SendOperation(Net& net, Transfer* transfer) : requests_(net, {&transfer, 1}) {}
  bool progress();
  bool finished() const { return done_ == requests_.first().messages; }

 private:
  Requests requests_;
  std::size_t offered_ = 0, sent_ = 0, done_ = 0;  // Counts of messages.
};

class ReceiveOperation {
 public:
  ReceiveOperation(Net& net, std::span<Transfer* const> transfers);
  bool progress();
  bool finished() const { return unfinished_ == 0; }

 private:
  // Neighbouring transfers that have the same comm, and so share each irecv.
  struct Group {
    Requests requests;
    std::vector<std::size_t> consumed;  // A count of messages for each transfer.
    std::size_t posted = 0, received = 0, announced = 0;
  };

  bool post(Group& group);
  bool test(Group& group);
  bool announce(Group& group);
  bool reclaim(Group& group);

  std::vector<Group> groups_;
  std::size_t transfers_, unfinished_;
};

class Proxy {
 public:
  explicit Proxy(Net& net) : net_(&net) {}

  // Each of these queues an operation behind the earlier ones of its connections.
  void add_send(Transfer& transfer);
  void add_receive(std::span<Transfer* const> transfers);

  // Visits the next operation, or ends a pass over them. Returns true if anything advanced.
  bool step();
  bool finished() const { return unfinished_ == 0; }

 private:
  using Operation = std::variant<SendOperation, ReceiveOperation>;
  void add(const Connection& connection, Operation operation);

  Net* net_;
  // Only the first operation of each queue runs.
  std::deque<std::deque<Operation>> queues_;
  std::map<const Connection*, std::deque<Operation>*> queues_by_connection_;
  std::size_t unfinished_ = 0, next_queue_ = 0, passes_since_yield_ = 0;
  bool pass_was_busy_ = false;
};

}  // namespace model
