// Implements Application with calls to the CUDA driver.
#include "gpu/application.h"

#include <future>

#include "gpu/stand_in.h"

namespace weft::gpu {

Application::Application() : driver_(must(cuda::Driver::load())) {
  int gpus = 0;
  cuda::Device device = 0;
  cuda::Context context = nullptr;
  must(driver_(cuda::count_devices, &gpus));
  gpu_ = gpus - 1;
  must(driver_(cuda::get_device, &device, gpu_));
  must(driver_(cuda::retain_primary, &context, device));
  must(driver_(cuda::push_context, context));
  must(driver_(cuda::create_stream, &stream_, cuda::non_blocking_stream));
}

std::span<std::byte> Application::allocate(std::size_t size) const {
  cuda::DevicePointer start = 0;
  must(driver_(cuda::allocate, &start, size));
  return {pointer_to(start), size};
}

std::span<std::byte> Application::map(std::size_t granules, std::size_t handles) const {
  const std::size_t each = granules * cuda::granule, size = each * handles;
  const cuda::PhysicalProperties properties{.location{.ordinal = gpu_}};
  const cuda::Access access{.location{.ordinal = gpu_}};
  cuda::DevicePointer start = 0;
  must(driver_(cuda::reserve_addresses, &start, size, cuda::granule, 0, 0));
  for (std::size_t offset = 0; offset < size; offset += each) {
    cuda::Physical physical = 0;
    must(driver_(cuda::create_physical, &physical, each, &properties, 0));
    must(driver_(cuda::map, start + offset, each, 0, physical, 0));
  }
  must(driver_(cuda::set_access, start, size, &access, 1));
  return {pointer_to(start), size};
}

std::span<std::byte> Application::allocate_managed(std::size_t size) const {
  cuda::DevicePointer start = 0;
  must(driver_(cuda::allocate_managed, &start, size, cuda::attach_globally));
  return {pointer_to(start), size};
}

void Application::free(std::span<std::byte> allocated) const {
  must(driver_(cuda::deallocate, address_of(allocated.data())));
}

void Application::write(std::span<std::byte> to, std::span<const std::byte> from) const {
  if (from.empty()) return;
  must(driver_(cuda::copy_to_device, address_of(to.data()), from.data(), from.size()));
  must(driver_(cuda::synchronize));
}

std::vector<std::byte> Application::read(std::span<const std::byte> from) const {
  std::vector<std::byte> copy(from.size());
  if (copy.empty()) return copy;
  must(driver_(cuda::copy_to_host, copy.data(), address_of(from.data()), from.size()));
  return copy;
}

bool Application::while_stream_is_busy(const std::function<void()>& work) const {
  struct Wait {
    std::future<void> end;
    bool in_time = false;
  };
  const auto block = [](void* argument) {
    Wait& wait = *static_cast<Wait*>(argument);
    wait.in_time = wait.end.wait_for(std::chrono::seconds(2)) == std::future_status::ready;
  };
  std::packaged_task<void()> task(work);
  Wait wait{task.get_future()};
  must(driver_(cuda::launch_host_function, stream_, block, &wait));
  task();
  must(driver_(cuda::synchronize));
  wait.end.get();  // Throws what `work` threw.
  return wait.in_time;
}

void Application::begin_capture() {
  must(driver_(cuda::begin_capture, stream_, cuda::CaptureMode::global));
}

bool Application::end_capture() {
  cuda::Graph graph = nullptr;
  if (!driver_(cuda::end_capture, stream_, &graph)) return false;
  must(driver_(cuda::destroy_graph, graph));
  return true;
}

}  // namespace weft::gpu
