// Chooses between the two protocols that can carry a message's data. WriteProtocol and
// TaggedProtocol have the same static functions, which hold what differs between them. Set-up,
// grants, eager credit, close and abort are common to both.
#pragma once

#include <cstdint>

#include "engine/transport.h"

namespace weft::engine {

class TaggedProtocol;
class WriteProtocol;

// A worker's protocol is chosen when its engine is made, and never changes.
enum class Protocol : std::uint8_t { write, tagged };

inline Protocol protocol_for(const Capabilities& capabilities) {
  return capabilities.tagged ? Protocol::tagged : Protocol::write;
}

// Calls `visit`, a lambda of the form []<class P>() {...}, with the protocol's class as P. This
// costs one branch, and lets the compiler inline that class's functions.
template <class Visitor>
auto with_protocol(Protocol protocol, Visitor visit) {
  if (protocol == Protocol::tagged) return visit.template operator()<TaggedProtocol>();
  return visit.template operator()<WriteProtocol>();
}

}  // namespace weft::engine
