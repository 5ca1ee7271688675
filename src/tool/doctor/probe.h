// The plugin, started as NCCL would start it, and one checked message through it.
#pragma once

#include <chrono>
#include <vector>

#include "tool/loader/plugin.h"

namespace weft::tool::doctor {

// Whatever fails throws std::runtime_error, with the plugin's own warning.
class Probe {
 public:
  // With `rail`, on that NIC alone.
  explicit Probe(const std::string& library, const std::string& rail = {});
  Probe(const Probe&) = delete;
  ~Probe();

  loader::Handle listen();
  // Sends to `next`, while it receives from whoever connects to the latest listener. Only that
  // receive can fail: the other rank will know of the send.
  void send_and_receive(loader::Handle next, std::chrono::seconds timeout);

 private:
  struct End;
  bool advance(End& end, loader::Handle* next);

  std::unique_ptr<loader::Plugin> plugin_;
  loader::Context* context_ = nullptr;
  loader::Listener* listener_ = nullptr;
  std::vector<std::unique_ptr<End>> ends_;  // Kept open, for a peer that has yet to finish.
};

}  // namespace weft::tool::doctor
