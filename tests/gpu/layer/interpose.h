// Helpers with which a preloaded library intercepts a plugin's calls to libfabric.
#pragma once

#include <dlfcn.h>
#include <rdma/fabric.h>

#include <array>
#include <deque>
#include <mutex>
#include <utility>

#include "gpu/stand_in.h"

namespace weft::gpu {

// One object's private copy of a provider's table of operations, in which entries can be
// overridden. `real` is the provider's own table, and `data` is the state that the overrides need.
template <class Table, class Data>
struct Patch : Table {
  const Table* real;
  Data* data;

  Patch& install(Table*& slot, Data& its_data) {
    static_cast<Table&>(*this) = *slot;
    real = std::exchange(slot, this);
    data = &its_data;
    return *this;
  }
};

template <class Data, class Table>
const Patch<Table, Data>& patch_in(const Table* slot) {
  return *static_cast<const Patch<Table, Data>*>(slot);
}

// Makes an object that is never freed. It suits the state that is attached to a libfabric object,
// because fi_close then need not be intercepted to free that state.
template <class T>
T& make_permanent() {
  static std::mutex mutex;
  static auto* const all = new std::deque<T>;
  const std::scoped_lock lock(mutex);
  return all->emplace_back();
}

// Finds one version of a function in the real libfabric. RTLD_NEXT would not find it, because the
// plugin loads libfabric privately.
template <class Function>
Function* in_libfabric(const char* name, const char* version) {
  void* library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* function = library ? dlvsym(library, name, version) : nullptr;
  require(function != nullptr, name, "the libfabric that is loaded lacks this version of it");
  dlclose(library);
  return reinterpret_cast<Function*>(function);
}

// Removes FI_HMEM from an fi_info while this object lives, because a provider that was built
// without CUDA would refuse that capability. The fi_info is changed in place and not copied,
// because its size depends on the libfabric headers that its owner was built with.
class WithoutHmem {
 public:
  explicit WithoutHmem(const fi_info* given) {
    auto* info = const_cast<fi_info*>(given);
    if (!info) return;
    const std::array fields{&info->caps, info->tx_attr ? &info->tx_attr->caps : nullptr,
                            info->rx_attr ? &info->rx_attr->caps : nullptr};
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (!fields[i] || !(*fields[i] & FI_HMEM)) continue;
      hidden_[i] = fields[i];
      *fields[i] &= ~FI_HMEM;
    }
  }
  WithoutHmem(const WithoutHmem&) = delete;
  ~WithoutHmem() {
    for (std::uint64_t* field : hidden_) {
      if (field) *field |= FI_HMEM;
    }
  }
  bool was_asked() const { return hidden_[0] != nullptr; }

 private:
  std::array<std::uint64_t*, 3> hidden_{};
};

// Implements an intercepted fi_fabric. Unless `open_domain` is null, it replaces the new fabric's
// function for opening a domain.
inline int open_patched_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context,
                               decltype(fi_ops_fabric::domain) open_domain) {
  const int result =
      in_libfabric<decltype(fi_fabric)>("fi_fabric", "FABRIC_1.1")(attributes, fabric, context);
  if (result == 0 && open_domain) {
    make_permanent<Patch<fi_ops_fabric, fid_fabric>>().install((*fabric)->ops, **fabric).domain =
        open_domain;
  }
  return result;
}

}  // namespace weft::gpu

// GET_INFO defines one symbol version of fi_getinfo, which calls `handler` with the version's name
// followed by its own arguments. INTERPOSE_GET_INFO defines a version for each layout of fi_info,
// so that the handler can call the version of the real function that its caller was built for.
#define GET_INFO(name, abi, handler)                                                      \
  int name(std::uint32_t api, const char* node, const char* service, std::uint64_t flags, \
           const fi_info* hints, fi_info** found) {                                       \
    return handler(abi, api, node, service, flags, hints, found);                         \
  }                                                                                       \
  __asm__(".symver " #name ", fi_getinfo@" abi);
#define INTERPOSE_GET_INFO(handler)             \
  GET_INFO(get_info_1_3, "FABRIC_1.3", handler) \
  GET_INFO(get_info_1_7, "FABRIC_1.7", handler) \
  GET_INFO(get_info_1_8, "FABRIC_1.8", handler) \
  GET_INFO(get_info_1_9, "FABRIC_1.9", handler)
