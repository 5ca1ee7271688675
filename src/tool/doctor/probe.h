// Starts the plugin as NCCL would, and sends checked messages through it.
#pragma once

#include <chrono>
#include <vector>

#include "tool/loader/plugin.h"

namespace weft::tool::doctor {

// Every method throws std::runtime_error on failure, with the text of the plugin's own warning if
// there is one.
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

 private:
  struct End;
  bool advance(End& end, loader::Handle* next);

  std::unique_ptr<loader::Plugin> plugin_;
  loader::Context* context_ = nullptr;
  loader::Listener* listener_ = nullptr;
  // The sending and receiving ends that send_and_receive() has opened. They stay open until the
  // Probe is destroyed, because a peer may still be transferring its message when this rank's call
  // returns.
  std::vector<std::unique_ptr<End>> ends_;
};

}  // namespace weft::tool::doctor
