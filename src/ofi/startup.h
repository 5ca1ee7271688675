// Prepares the environment for libfabric, which reads its variables only once, at the first
// fi_getinfo in a process.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::ofi {

// Libfabric 1.17 calls its direct TCP provider `net`; later releases call it `tcp`.
inline bool is_tcp(std::string_view provider) { return provider == "tcp" || provider == "net"; }

// The parsed value of FI_PROVIDER. Either name of the TCP provider stands for both.
class ProviderFilter {
 public:
  explicit ProviderFilter(std::string_view text);

  bool allows(std::string_view provider) const;
  // Whether the user asked for `provider` by name, rather than just not excluding it.
  bool names(std::string_view provider) const { return !excluding_ && lists(provider); }
  bool names_any() const { return !excluding_ && !listed_.empty(); }
  std::string for_libfabric() const;

 private:
  bool lists(std::string_view provider) const;

  bool excluding_ = false;
  std::vector<std::string> listed_;
};

// Reads a boolean variable as libfabric does, which is stricter than parse_switch. Returns nothing
// if the variable is unset or libfabric would not understand it.
std::optional<bool> libfabric_switch(const char* name);

inline constexpr const char* kDeviceRdmaVariable = "FI_EFA_USE_DEVICE_RDMA";
inline constexpr const char* kDisableP2pVariable = "FI_HMEM_DISABLE_P2P";

// Sets the variables that libfabric should find when it starts, and restores the environment when
// this object is destroyed. Only the variables with harmful values stay unset. If libfabric has
// started already, only FI_HMEM_CUDA_USE_DMABUF and FI_EFA_USE_DEVICE_RDMA are changed.
class StartupEnvironment {
 public:
  explicit StartupEnvironment(const ProviderFilter& filter, bool dma_buf = true);
  StartupEnvironment(const StartupEnvironment&) = delete;
  ~StartupEnvironment();

 private:
  void prepare_efa();
  void prepare(const ProviderFilter& filter);
  void set(const char* name, const std::string& value);
  void set_default(const char* name, const std::string& value);

  std::vector<std::pair<const char*, std::optional<std::string>>> saved_;
};

}  // namespace weft::ofi
