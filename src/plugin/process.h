// Owns the process's contexts and its one runtime, which lasts as long as any context does.
// Thread-safe.
#pragma once

#include "plugin/context.h"
#include "plugin/fusions.h"

namespace weft::plugin::process {

Context& open_context(std::uint64_t communicator);  // Throws SetupError.
void close_context(Context& context);

// Opens the one context that all communicators share under ABI versions before 11. Those versions
// have no finalize, so NCCL never closes it.
void open_shared_context();

// Opens a context for RMA and GIN. Returns null if Weft does not offer them or has not started,
// because NCCL asks for them even when it uses another network.
Context* open_one_sided_context(std::uint64_t communicator);

// shared_context(), shared_one_sided_context() and runtime() throw SetupError if no init has
// succeeded.
Context& shared_context();
Context& shared_one_sided_context();
Runtime& runtime();

Fusions& fusions();

}  // namespace weft::plugin::process
