// Starts the plugin as NCCL would, and sends messages through it.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "tool/bench/buffer.h"
#include "tool/loader/plugin.h"

namespace weft::tool::doctor {

// Every method but measure_rate() throws std::runtime_error on failure, with the text of the
// plugin's own warning if there is one.
class Probe {
 public:
  // Loads and initialises the plugin in `library`. If `rail` names a NIC, the plugin uses only that
  // NIC.
  explicit Probe(const std::string& library, const std::string& rail = {});
  Probe(const Probe&) = delete;
  ~Probe();

  loader::Handle listen();
  // Sends a message to the listener whose handle is `next`, while receiving one from whoever
  // connects to the listener that listen() opened last. Throws only if the received message is
  // wrong, fails or does not arrive within `timeout`. A failed send is reported by the rank that
  // should have received it.
  void send_and_receive(loader::Handle next, std::chrono::seconds timeout);
  // Streams messages for about `duration` to the listener whose handle is `next`, while receiving
  // such a stream on the listener that listen() opened last. Returns the rate of the received
  // stream in Mbit/s. A stream that fails, or outlasts `duration` by `timeout`, counts with what
  // had arrived.
  double measure_rate(const loader::Handle& next, std::chrono::milliseconds duration,
                      std::chrono::seconds timeout);

 private:
  // The sending or the receiving end of one connection.
  struct End {
    explicit End(std::size_t bytes) : buffer(bytes) {}

    bench::Buffer buffer;
    loader::Comm* comm = nullptr;
    loader::Memory* memory = nullptr;
    // The request of the one message of send_and_receive(), and whether it has completed.
    loader::Request* request = nullptr;
    bool done = false;
  };
  class StreamSender;
  class StreamReceiver;

  End& add_end(std::size_t bytes) { return *ends_.emplace_back(std::make_unique<End>(bytes)); }
  bool open(End& end, loader::Handle* next);
  // post_send() and post_receive() return null if the plugin cannot take the message yet.
  loader::Request* post_send(End& end, std::size_t bytes);
  loader::Request* post_receive(End& end);
  // Returns the size of the request's message once it has completed, and until then nothing.
  std::optional<std::size_t> completed(loader::Request* request);
  bool advance(End& end, loader::Handle* next);

  std::unique_ptr<loader::Plugin> plugin_;
  loader::Context* context_ = nullptr;
  loader::Listener* listener_ = nullptr;
  // The sending and receiving ends that have been opened. They stay open until the
  // Probe is destroyed, because a peer may still be transferring its message when this rank's call
  // returns.
  std::vector<std::unique_ptr<End>> ends_;
};

}  // namespace weft::tool::doctor
