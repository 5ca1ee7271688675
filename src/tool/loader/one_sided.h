// Calls a plugin's GIN or RMA table as NCCL does, for one rank of one team, and hides which version
// the table has. Versions 11 and 12 exist only as GIN tables, and version 13 has the same layout
// under both names. From version 14 on, only the RMA table is used.
#pragma once

#include "nccl/abi_rma.h"
#include "tool/loader/plugin.h"

namespace weft::loader {

// The plugin's opaque handle for memory that every rank of the team has registered.
struct Window;

struct Place {
  Window* window = nullptr;
  std::uint64_t offset = 0;
};

// An update to a word of the target's memory, which is made after a put's data has arrived.
struct Signal {
  Place word;
  std::uint32_t operation = abi::kSignalIncrement;
  std::uint64_t value = 0;
  // True if the word may change only after all earlier puts to the same rank have arrived too.
  // Before v14 the ABI has no such flag, and every signal is strong.
  bool strong = true;
};

// One loaded GIN or RMA table. Each method returns the plugin's own result, and the methods are
// listed in the order in which NCCL calls them.
class OneSided {
 public:
  // Loads the library at `path`, and uses its table of `version`, or its newest table if no version
  // is given. Throws std::runtime_error if the library or the table is missing.
  static std::unique_ptr<OneSided> load(const std::string& path, std::optional<int> version = {});

  // Destroying the object unloads the plugin's library.
  virtual ~OneSided() = default;

  virtual int version() const = 0;
  virtual const char* name() const = 0;

  virtual abi::Result init(abi::Logger log) = 0;
  virtual abi::Result devices(int& count) = 0;
  // Fills in only the name, ptrSupport, maxRecvs and netDeviceType of `properties`.
  virtual abi::Result properties(int device, abi::PropertiesV12& properties) = 0;
  virtual abi::Result listen(int device, Handle& handle) = 0;
  // Blocks until every rank of the team has connected, and then closes the listener. `handles`
  // holds the result of each rank's listen(), indexed by rank.
  virtual abi::Result connect(std::span<Handle> handles, int rank) = 0;
  virtual abi::Result create_context() = 0;
  virtual abi::Result register_window(std::span<std::byte> bytes, int type, std::uint64_t flags,
                                      Window*& window) = 0;

  // Starts a write of `size` bytes from `from` on this rank to `to` on `rank`. `signal` is null for
  // a put without a signal.
  virtual abi::Result put(Place from, Place to, std::size_t size, std::uint32_t rank,
                          const Signal* signal, Request*& request) = 0;
  // get() and flush() throw std::logic_error before v13, whose tables lack them.
  virtual abi::Result get(Place from, Place to, std::size_t size, std::uint32_t rank,
                          Request*& request) = 0;
  virtual abi::Result flush(Window* window, std::uint32_t rank, Request*& request) = 0;
  virtual abi::Result test(Request* request, int& done) = 0;
  virtual abi::Result progress() = 0;
  virtual abi::Result last_error(bool& failed) = 0;

  virtual abi::Result destroy_context() = 0;
  virtual abi::Result deregister_window(Window* window) = 0;
  virtual abi::Result close() = 0;
  virtual abi::Result finalize() = 0;
};

}  // namespace weft::loader
