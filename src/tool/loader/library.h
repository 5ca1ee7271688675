// Opens a plugin's shared library, and adapts typed pointers to the void** outputs of NCCL's ABI.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <stdexcept>
#include <string>

#include "common/format.h"

namespace weft::loader {

struct LibraryCloser {
  void operator()(void* library) const { dlclose(library); }
};
using Library = std::unique_ptr<void, LibraryCloser>;

inline Library open_library(const std::string& path) {
  Library library(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!library) throw std::runtime_error(formatted("cannot load the plugin: {}", dlerror()));
  return library;
}

// Passes a typed pointer as a void** parameter. What the callee stores is copied back into the
// typed pointer at the end of the full expression.
template <class T>
class Out {
 public:
  explicit Out(T*& target) : target_(target), value_(target) {}
  ~Out() { target_ = static_cast<T*>(value_); }
  operator void**() { return &value_; }

 private:
  T*& target_;
  void* value_;
};

}  // namespace weft::loader
