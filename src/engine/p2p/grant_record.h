// A grant that a sender holds, whichever way it came.
#pragma once

#include "common/list.h"
#include "engine/wire/frames.h"

namespace weft::engine {

struct GrantRecord : ListItem<> {
  wire::Grant frame;
  RailKeys keys;
  RailMask rails;     // The rails for which `keys` has a key.
  wire::Place place;  // The slot of a ring that the buffer is, if the receiver has said so.
  // True if the sender has made this record for itself, under a standing grant.
  bool standing = false;
};

}  // namespace weft::engine
