// Where one-sided connections join the engine. Their origins are Senders, and so share its stripes
// and their repair.
#pragma once

#include <memory>

#include "engine/p2p/sender.h"
#include "engine/wire/one_sided.h"

namespace weft::engine {

class Extension {
 public:
  virtual std::unique_ptr<Connection> make(const Identity& identity, SenderPools& pools) = 0;

  // Each is false if it was stale. Neither may post anything.
  virtual bool on_frame(Connection& connection, const wire::OneSidedFrame& frame) = 0;
  virtual bool on_put(Connection& connection, wire::WriteImmediate immediate, unsigned rail,
                      std::uint32_t length) = 0;

  // Ends a sweep that has had either. True if the next should call it anyway.
  virtual bool advance() = 0;
  virtual void review(Time now) = 0;

 protected:
  ~Extension() = default;
};

}  // namespace weft::engine
