// Calls the plugin's listen, connect and accept until a set of connections is open.
#include "tool/bench/connections.h"

#include <cstring>
#include <list>
#include <string_view>

#include "common/format.h"

namespace weft::bench {
namespace {

using loader::Plugin;

// A set of connections that are being opened. Call listen(), address() and finish() in that order.
class Opening {
 public:
  Opening(Job& job, const Net& net) : job_(job), net_(net), plugin_(net.plugin()) {}

  // Opens a listener for each entry of `receive_from`. Returns, for each rank, the concatenated
  // handles that are meant for that rank.
  std::vector<std::string> listen(const std::vector<int>& receive_from) {
    std::vector<std::string> handles(job_.bootstrap.size());
    for (const int peer : receive_from) {
      loader::Handle handle{};
      loader::Listener* listener = nullptr;
      require("listen", plugin_.listen(net_.context(), job_.options.device, handle, listener),
              peer);
      accepting_.push_back(
          {opened_.receiving.size(), {listener, {&plugin_, &Plugin::close_listen, "closeListen"}}});
      opened_.receiving.push_back({peer});
      handles[peer].append(reinterpret_cast<const char*>(handle.data()), handle.size());
      job_.watchdog.advanced();
    }
    return handles;
  }

  // Prepares a connection to each rank in `send_to`, giving it the next unused handle from that
  // rank. handles[r] is what rank r's listen() returned for this rank.
  void address(const std::vector<int>& send_to, const std::vector<std::string>& handles) {
    std::vector<std::string_view> unused(handles.begin(), handles.end());
    for (const int peer : send_to) {
      loader::Handle& handle = connecting_.emplace_back(Connecting{opened_.sending.size()}).handle;
      if (unused[peer].size() < handle.size())
        throw std::runtime_error("the ranks are out of step");
      std::memcpy(handle.data(), unused[peer].data(), handle.size());
      unused[peer].remove_prefix(handle.size());
      opened_.sending.push_back({peer});
    }
  }

  Connections finish() && {
    describe_wait();
    while (!connecting_.empty() || !accepting_.empty()) {
      const std::size_t finished = connecting_.remove_if([&](Connecting& attempt) {
        return try_connect(attempt);
      }) + accepting_.remove_if([&](const Accepting& attempt) { return try_accept(attempt); });
      if (finished > 0) describe_wait();
      job_.backoff.after_pass(finished > 0);
    }
    return std::move(opened_);
  }

 private:
  struct Connecting {
    std::size_t index;
    loader::Handle handle;
  };
  struct Accepting {
    std::size_t index;
    Owned<loader::Listener> listener;
  };

  bool try_connect(Connecting& attempt) {
    Connection& connection = opened_.sending[attempt.index];
    loader::Comm* comm = nullptr;
    require("connect", plugin_.connect(net_.context(), job_.options.device, attempt.handle, comm),
            connection.peer);
    connection.comm = {comm, {&plugin_, &Plugin::close_send, "closeSend"}};
    return comm != nullptr;
  }

  bool try_accept(const Accepting& attempt) {
    Connection& connection = opened_.receiving[attempt.index];
    loader::Comm* comm = nullptr;
    require("accept", plugin_.accept(attempt.listener.get(), comm), connection.peer);
    connection.comm = {comm, {&plugin_, &Plugin::close_recv, "closeRecv"}};
    return comm != nullptr;
  }

  // Tells the watchdog which connection to name if the run stalls.
  void describe_wait() {
    if (!connecting_.empty()) {
      job_.watchdog.expect(formatted("the plugin to connect to rank {}",
                                     opened_.sending[connecting_.front().index].peer));
    } else if (!accepting_.empty()) {
      job_.watchdog.expect(formatted("the plugin to accept a connection from rank {}",
                                     opened_.receiving[accepting_.front().index].peer));
    }
  }

  Job& job_;
  const Net& net_;
  Plugin& plugin_;
  Connections opened_;
  // The unfinished attempts are kept in lists, because a plugin may keep state in a handle and
  // expect the handle not to move.
  std::list<Connecting> connecting_;
  std::list<Accepting> accepting_;
};

}  // namespace

Connections open_connections(Job& job, const Net& net, const std::vector<int>& send_to,
                             const std::vector<int>& receive_from) {
  Opening opening(job, net);
  job.watchdog.expect("the plugin to listen");
  opening.address(send_to, job.bootstrap.exchange(opening.listen(receive_from)));
  Connections connections = std::move(opening).finish();
  job.watchdog.expect("the plugin to register memory");
  return connections;
}

}  // namespace weft::bench
