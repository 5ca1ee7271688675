// Loads and initialises the plugin for a benchmark, and registers memory with it.
#include "tool/bench/net.h"

#include <climits>
#include <filesystem>

#include "common/format.h"
#include "tool/bench/logger.h"

namespace weft::bench {
namespace {

void check_limits(const Options& options, const abi::PropertiesV12& device) {
  if (options.memory == MemoryKind::gpu &&
      (device.ptrSupport & (abi::kPtrCuda | abi::kPtrDmaBuf)) == 0) {
    throw std::runtime_error(
        formatted("the plugin offers no GPU memory on device {}: NCCL_DEBUG=INFO may say why, and "
                  "--memory host needs none",
                  device.name));
  }
  if (static_cast<int>(options.group) > device.maxRecvs) {
    throw std::runtime_error(formatted("--group is {}, but the device's maxRecvs is {}",
                                       options.group, device.maxRecvs));
  }
  if (!is_collective(options.mode) && device.maxP2pBytes != 0 &&
      options.max_bytes > device.maxP2pBytes) {
    throw std::runtime_error(formatted("-e is {}, but the device's largest message is {} bytes",
                                       options.max_bytes, device.maxP2pBytes));
  }
}

}  // namespace

std::string find_own_plugin() {
  namespace fs = std::filesystem;
  constexpr const char* kFile = "libnccl-net-weft.so";
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path built = folder / kFile;
  const fs::path installed =
      (folder / fs::path(WEFT_LIBDIR).lexically_relative(WEFT_BINDIR) / kFile).lexically_normal();
  if (fs::exists(built)) return built;
  if (fs::exists(installed)) return installed;
  throw UsageError(formatted("neither {} nor {} exists: name a plugin with --plugin",
                             installed.string(), built.string()));
}

void throw_failure(const char* call, abi::Result result, int peer) {
  throw std::runtime_error(formatted("the plugin's {} returned {}{}", call, loader::name_of(result),
                                     peer < 0 ? "" : formatted(" (peer: rank {})", peer)));
}

void print_if_failed(const char* call, abi::Result result) {
  if (result == abi::Result::success) return;
  std::fprintf(stderr, "weft bench: the plugin's %s returned %s\n", call, loader::name_of(result));
}

template <class T>
void Releaser<T>::operator()(T* object) const {
  print_if_failed(call, (plugin->*release)(object));
}
template struct Releaser<loader::Context>;
template struct Releaser<loader::Listener>;
template struct Releaser<loader::Comm>;

Net::Net(Job& job) {
  const Options& options = job.options;
  if (options.memory == MemoryKind::gpu) {
    job.watchdog.expect("the GPU's driver to start");
    gpu_.emplace();
  }
  job.watchdog.expect("the plugin to initialise");
  plugin_ =
      loader::Plugin::load(options.plugin, options.mode == Mode::put ? std::nullopt : options.abi);
  loader::Context* context = nullptr;
  require("init", plugin_->init(context, logger_for(job.bootstrap.rank())));
  context_ = {context, {plugin_.get(), &loader::Plugin::finalize, "finalize"}};

  int devices = 0;
  require("devices", plugin_->devices(devices));
  if (options.device >= devices) {
    throw std::runtime_error(
        formatted("--device is {}, but the plugin has {} device(s), numbered from 0",
                  options.device, devices));
  }
  abi::PropertiesV12 device{};
  require("getProperties", plugin_->properties(options.device, device));
  check_limits(options, device);
  uses_dma_buf_ = gpu_ && (device.ptrSupport & abi::kPtrDmaBuf) != 0 &&
                  plugin_->has_reg_mr_dma_buf() && gpu_->exports_dma_buf();
  transport_ = {plugin_->name(), options.plugin, device.name, plugin_->version()};
}

Registration::Registration(const Net& net, loader::Comm* comm, std::span<std::byte> bytes)
    : plugin_(net.plugin()), comm_(comm) {
  if (net.gpu()) bytes = pages_around(bytes);
  if (net.uses_dma_buf()) {
    const UniqueFd exported = net.gpu()->export_dma_buf(bytes);
    require("regMrDmaBuf",
            plugin_.reg_mr_dma_buf(comm, bytes, abi::kPtrCuda, 0, exported.number(), memory_));
    return;
  }
  if (plugin_.version() < 8 && bytes.size() > INT_MAX) {
    throw std::runtime_error(formatted(
        "ABI v{} registers less than 2 GiB, but this run needs {} bytes: lower -e or --depth",
        plugin_.version(), bytes.size()));
  }
  require("regMr", plugin_.reg_mr(comm, bytes, net.gpu() ? abi::kPtrCuda : abi::kPtrHost, memory_));
}

Registration::~Registration() { print_if_failed("deregMr", plugin_.dereg_mr(comm_, memory_)); }

}  // namespace weft::bench
