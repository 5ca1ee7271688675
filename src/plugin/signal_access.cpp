// Adds to signal words in host memory and, through GDRCopy, in GPU memory.
#include "plugin/signal_access.h"

#include <atomic>
#include <tuple>
#include <unordered_map>

#include "common/format.h"
#include "common/log.h"
#include "engine/rma/rma_errors.h"

namespace weft::plugin {
namespace {

using gpu::GdrCopy;
using Word = std::uint64_t;

constexpr const char* kForGpu =
    "use EFA with native writes and GPUDirect, install GDRCopy, and give the container /dev/gdrdrv";

// How many bytes of a window may hold signals: all of them if it starts on a word, and otherwise
// none.
std::uint64_t aligned_size(std::span<std::byte> bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data()) % sizeof(Word) == 0 ? bytes.size() : 0;
}

class HostWords final : public rma::SignalWords {
 public:
  explicit HostWords(std::span<std::byte> bytes) : bytes_(bytes) {}

  std::uint64_t size() const override { return aligned_size(bytes_); }
  void add(std::uint64_t offset, Word value) override {
    std::atomic_ref(*reinterpret_cast<Word*>(&bytes_[offset]))
        .fetch_add(value, std::memory_order_release);
  }
  void flush() override {}

 private:
  const std::span<std::byte> bytes_;
};

// Reaches signal words in GPU memory. Any word of a window may get a signal, but few do, and BAR1
// space is scarce, so a GPU page is mapped only when its first signal comes. Mapping single pages
// also avoids spanning two cuMemCreate handles, which GDRCopy cannot pin together.
class GpuWords final : public rma::SignalWords {
 public:
  // Throws SetupError if the window's first page cannot be mapped.
  GpuWords(const GdrCopy& gdrcopy, const gpu::Accelerator& accelerator, std::span<std::byte> bytes)
      : gdrcopy_(gdrcopy),
        flusher_(accelerator.needs_flush().value_or(false) ? &accelerator : nullptr),
        lead_(reinterpret_cast<std::uintptr_t>(bytes.data()) % kPage),
        first_page_(bytes.data() - lead_),
        size_(aligned_size(bytes)) {
    auto mapping = map(0);
    if (!mapping) throw SetupError(Blame::system, mapping.error(), rma::errors::kCheckGdrCopy);
    first_ = std::move(*mapping);
  }

  std::uint64_t size() const override { return size_; }

  bool reach(std::uint64_t offset) override try {
    const std::uint64_t page = (lead_ + offset) / kPage;
    if (page == 0 || others_.contains(page)) return true;
    if (others_.size() == kMostPages) others_.clear();
    auto mapping = map(page);
    if (!mapping && !others_.empty()) {
      others_.clear();  // Our own mappings may be what fills BAR1, so drop them and try again.
      mapping = map(page);
    }
    if (mapping) others_.emplace(page, std::move(*mapping));
    return mapping.has_value();
  } catch (const std::bad_alloc&) {
    return false;
  }

  // An addition flushes the data of earlier puts, as flush() does, because it begins with a read.
  // So a window needs no strict ordering for its signals to follow their data.
  void add(std::uint64_t offset, Word value) override {
    flush_through_driver();
    const std::uint64_t page = (lead_ + offset) / kPage;
    (page == 0 ? first_ : others_.at(page))->add((lead_ + offset) % kPage, value);
  }

  // Neither step involves a NIC, so a NIC's failure cannot leave its writes unflushed. The read
  // across PCIe is for the GPUs that the driver cannot flush.
  void flush() override {
    flush_through_driver();
    first_->read(lead_ / sizeof(Word) * sizeof(Word));
  }

 private:
  static constexpr std::size_t kPage = GdrCopy::kGpuPage;
  // The most pages, apart from the first, that stay mapped, which is 16 MiB of BAR1.
  static constexpr std::size_t kMostPages = 256;

  gpu::Expected<std::unique_ptr<GdrCopy::Mapping>> map(std::uint64_t page) const {
    return gdrcopy_.map({first_page_ + page * kPage, kPage});
  }

  // The driver fails to flush only once the window's context has gone, and its kernels with it.
  void flush_through_driver() const {
    if (flusher_) std::ignore = flusher_->flush_writes(first_page_ + lead_);
  }

  const GdrCopy& gdrcopy_;
  // The GPU's driver, or null if the GPU needs no flush or the driver cannot give it one.
  const gpu::Accelerator* const flusher_;
  // The bytes from the start of the first page to the start of the window.
  const std::size_t lead_;
  std::byte* const first_page_;
  const std::uint64_t size_;
  // The first page, which is always mapped because a flush reads it.
  std::unique_ptr<GdrCopy::Mapping> first_;
  // The other pages that are mapped, by page number.
  std::unordered_map<std::uint64_t, std::unique_ptr<GdrCopy::Mapping>> others_;
};

}  // namespace

SignalAccess::SignalAccess(const ofi::Nic& nic, const ofi::GpuAccess& gpu, Tristate asked)
    : accelerator_(gpu.accelerator()) {
  if (asked == Tristate::no) {
    log(Severity::startup, "declines RMA and GIN, as WEFT_RMA asks");
    return;
  }
  std::vector<std::string> missing;
  if (nic.mode.tagged)
    missing.push_back(
        formatted("{} uses the tagged protocol, which has no remote writes", nic.name));
  if (!gpu.reaches(nic)) missing.push_back(formatted("{} reaches {}", nic.name, gpu.describe(nic)));
  if (auto opened = GdrCopy::open()) {
    gdrcopy_ = std::move(*opened);
  } else {
    missing.push_back(opened.error());
  }
  missing_for_gpu_ = joined(missing, "; ");

  // On a host with a GPU that we cannot reach, RMA is declined unless the user asked for it. NCCL
  // would put its windows on the GPU, and treat our refusal of them as an error.
  offered_ =
      reaches_gpu() || (!nic.mode.tagged && (asked == Tristate::yes || !gpu::find_accelerator()));
  if (offered_) {
    log(Severity::startup,
        reaches_gpu() ? "offers RMA and GIN, with signals through GDRCopy"
                      : formatted("offers RMA and GIN in host memory only: {}", missing_for_gpu_));
  } else {
    log(Severity::startup,
        formatted("declines RMA and GIN: {}. Collectives, sends and receives are not affected. "
                  "Remedy, for symmetric memory and the device API between nodes: {}. All hosts "
                  "must agree; WEFT_RMA=no declines everywhere",
                  missing_for_gpu_, kForGpu));
  }
}

std::unique_ptr<rma::SignalWords> SignalAccess::open(std::span<std::byte> window,
                                                     bool on_gpu) const {
  if (!on_gpu) return std::make_unique<HostWords>(window);
  if (!reaches_gpu())
    throw SetupError(Blame::usage, formatted("a window is in GPU memory, but {}", missing_for_gpu_),
                     kForGpu);
  return std::make_unique<GpuWords>(*gdrcopy_, *accelerator_, window);
}

}  // namespace weft::plugin
