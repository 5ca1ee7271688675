// A stand-in GDRCopy that scripts/compare gives to the plugin that it compares with Weft, because
// that plugin offers no RMA puts without GDRCopy. The memory that it pins and maps is ordinary host
// memory.
#include <cstddef>
#include <cstring>

namespace {

int copy(void* to, const void* from, std::size_t size) {
  std::memcpy(to, from, size);
  return 0;
}

int pin(unsigned long address, unsigned long* handle) {
  *handle = address;
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void gdr_runtime_get_version(int* major, int* minor) {
  *major = 2;
  *minor = 5;
}
int gdr_driver_get_version(void*, int* major, int* minor) {
  gdr_runtime_get_version(major, minor);
  return 0;
}

void* gdr_open() { return reinterpret_cast<void*>(gdr_open); }
int gdr_close(void*) { return 0; }

int gdr_pin_buffer(void*, unsigned long address, std::size_t, unsigned long, unsigned,
                   unsigned long* handle) {
  return pin(address, handle);
}
int gdr_pin_buffer_v2(void*, unsigned long address, std::size_t, unsigned, unsigned long* handle) {
  return pin(address, handle);
}
int gdr_unpin_buffer(void*, unsigned long) { return 0; }

int gdr_map(void*, unsigned long handle, void** start, std::size_t) {
  return copy(static_cast<void*>(start), &handle, sizeof handle);
}
int gdr_unmap(void*, unsigned long, void*, std::size_t) { return 0; }

int gdr_copy_to_mapping(unsigned long, void* to, const void* from, std::size_t size) {
  return copy(to, from, size);
}
int gdr_copy_from_mapping(unsigned long, void* to, const void* from, std::size_t size) {
  return copy(to, from, size);
}

}  // extern "C"
#pragma GCC visibility pop
