// Lets a test's plugin wrap Weft, which must be on the library path.
#pragma once

#include <dlfcn.h>

#include "nccl/abi.h"

namespace model {

// Weft's own table, once load_weft has been called for that type of table.
template <class Table>
Table weft_table;

// Returns a copy of one of Weft's tables, in which the caller replaces functions.
template <class Table>
Table load_weft(const char* symbol) {
  void* library = dlopen("libnccl-net-weft.so", RTLD_NOW);
  return weft_table<Table> = *static_cast<const Table*>(dlsym(library, symbol));
}

}  // namespace model
