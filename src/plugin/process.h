// The one runtime of this process, which lasts while any context does. Thread-safe.
#pragma once

#include "plugin/context.h"
#include "plugin/fusions.h"

namespace weft::plugin::process {

Context& open_context();  // Throws SetupError.
void close_context(Context& context);

// ABI versions before 11 have one context, and never close it.
void open_shared_context();

// Null if RMA and GIN are declined. NCCL asks for them even when it uses another network.
Context* open_one_sided_context();

// These throw SetupError if there has been no init.
Context& shared_context();
Context& shared_one_sided_context();
Runtime& runtime();

Fusions& fusions();

}  // namespace weft::plugin::process
