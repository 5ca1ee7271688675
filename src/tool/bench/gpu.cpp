// Allocates and copies GPU memory through the CUDA driver.
#include "tool/bench/gpu.h"

#include <unistd.h>

#include "common/format.h"

namespace weft::bench {
namespace {

namespace cuda = gpu::cuda;

template <class T>
T value_of(gpu::Expected<T> answer, const char* remedy = "use --memory host") {
  if (!answer) {
    throw std::runtime_error(formatted("--memory gpu cannot run: {}; {}", answer.error(), remedy));
  }
  if constexpr (!std::is_void_v<T>) return std::move(*answer);
}

std::size_t page_size() { return sysconf(_SC_PAGESIZE); }

}  // namespace

std::span<std::byte> pages_around(std::span<std::byte> bytes) {
  const std::size_t page = page_size();
  const std::size_t before = cuda::device_pointer(bytes.data()) % page;
  return {bytes.data() - before, (before + bytes.size() + page - 1) / page * page};
}

Gpu::Gpu()
    : driver_(value_of(cuda::Driver::load())), accelerator_(value_of(gpu::find_accelerator())) {
  cuda::Device device = 0;
  cuda::Context context = nullptr;
  value_of(driver_(cuda::get_device, &device, 0));
  value_of(driver_(cuda::retain_primary, &context, device),
           "choose a GPU that is free with CUDA_VISIBLE_DEVICES");
  value_of(driver_(cuda::push_context, context));
}

// The driver does not align a small allocation to a page. Two extra pages are therefore allocated,
// so that the buffer can start on a page boundary and its last page still lies within the
// allocation.
Gpu::Allocation::Allocation(const Gpu& gpu, std::size_t size) : gpu_(gpu) {
  const std::size_t page = page_size();
  value_of(gpu_.driver_(cuda::allocate, &start_, size + 2 * page),
           "lower -e, or the number of ranks or of messages in flight");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's pointers are integers.
  bytes_ = {reinterpret_cast<std::byte*>((start_ + page - 1) / page * page), size};
}

Gpu::Allocation::~Allocation() { gpu_.driver_(cuda::deallocate, start_); }

void Gpu::copy_to_device(std::span<std::byte> to, const std::byte* from) const {
  if (to.empty()) return;
  value_of(driver_(cuda::copy_to_device, cuda::device_pointer(to.data()), from, to.size()));
  // From pageable host memory, the driver's copy may return before the bytes have reached the GPU.
  // The caller may give the buffer to the NIC at once, so this call waits for the GPU to finish.
  value_of(driver_(cuda::synchronize));
}

void Gpu::copy_to_host(std::byte* to, std::span<const std::byte> from) const {
  if (from.empty()) return;
  value_of(driver_(cuda::copy_to_host, to, cuda::device_pointer(from.data()), from.size()));
}

UniqueFd Gpu::export_dma_buf(std::span<std::byte> pages) const {
  return value_of(accelerator_->export_dma_buf(pages));
}

}  // namespace weft::bench
