// Checks Weft's Accelerator against whichever libcuda.so.1 loads. The program needs no network and
// no test framework, so that scripts/gpu-check can bundle it. Its exit status is 77 if there is no
// GPU.
#include <fcntl.h>

#include <cstdio>
#include <future>

#include "gpu/application.h"

namespace weft::gpu {
namespace {

using Bytes = std::span<std::byte>;

constexpr int kNoGpu = 77;

void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

bool passes(const std::string& name, const auto& check) {
  try {
    check();
    std::printf("ok       %s\n", name.c_str());
    return true;
  } catch (const std::exception& error) {
    std::printf("FAILED   %s: %s\n", name.c_str(), error.what());
    return false;
  }
}

int active_contexts(const cuda::Driver& driver) {
  int gpus = 0, total = 0;
  must(driver(cuda::count_devices, &gpus));
  for (int gpu = 0; gpu < gpus; ++gpu) {
    cuda::Device device = 0;
    unsigned flags = 0;
    int active = 0;
    must(driver(cuda::get_device, &device, gpu));
    must(driver(cuda::get_primary_state, device, &flags, &active));
    total += active;
  }
  return total;
}

// Makes every call that the plugin makes for memory that it registers, and checks the answers.
void examine(const Application& application, const Accelerator& accelerator, Bytes pages) {
  cuda::Context before = nullptr, after = nullptr;
  must(application.driver()(cuda::get_context, &before));
  for (const std::byte* byte : {&pages.front(), &pages.back()}) {
    expect(must(accelerator.owner_of(byte)) == application.gpu(), "it names another GPU");
  }
  if (accelerator.exports_dma_buf()) {
    for (const Bytes part : {pages, pages.subspan(getpagesize(), getpagesize())}) {
      const UniqueFd exported = must(accelerator.export_dma_buf(part));
      expect(fcntl(exported.number(), F_GETFD) == FD_CLOEXEC, "the descriptor is bad or inherited");
    }
  }
  if (accelerator.needs_flush()) must(accelerator.flush_writes(pages.data()));
  must(application.driver()(cuda::get_context, &after));
  expect(before == after, "it changed the thread's context");
}

void on_new_thread(const auto& work) { std::async(std::launch::async, work).get(); }

int run() {
  const auto found = gpu::find_accelerator();
  if (!found) {
    std::printf("no GPU: %s\n", found.error().c_str());
    return kNoGpu;
  }
  const Accelerator& accelerator = **found;
  std::printf("%s\n", accelerator.describe().c_str());
  if (!accelerator.exports_dma_buf()) std::puts("skipped  each export: it has no dma-buf here");
  const Expected<bool> needs_flush = accelerator.needs_flush();
  if (!needs_flush) {
    std::printf("skipped  each flush: %s\n", needs_flush.error().c_str());
  } else if (!*needs_flush) {
    std::puts("note     this GPU orders NICs' writes itself, so a flush makes no call");
  }

  bool good = passes("loading starts no context", [] {
    expect(active_contexts(must(cuda::Driver::load())) == 0, "one is active");
  });

  Application application;
  const std::pair<std::string, Bytes> kinds[] = {
      {"cuMemAlloc", application.allocate(cuda::granule)}, {"cuMemCreate", application.map(1)}};
  for (const auto& kind : kinds) {
    const std::string name = "memory from " + kind.first;
    const auto here = [&] { examine(application, accelerator, kind.second); };
    good &= passes(name, here);
    good &= passes(name + ", on a thread with no context", [&] { on_new_thread(here); });
    good &= passes(name + ", while a stream is busy", [&] {
      expect(application.while_stream_is_busy([&] { on_new_thread(here); }),
             "a call waited for the stream");
    });
    good &= passes(name + ", during graph capture", [&] {
      application.begin_capture();
      must(gpu::find_accelerator());
      here();
      on_new_thread(here);
      expect(application.end_capture(), "the capture was invalidated");
    });
  }
  good &= passes("an allocation does invalidate a capture", [&] {
    cuda::DevicePointer ignored = 0;
    application.begin_capture();
    application.driver()(cuda::allocate, &ignored, cuda::granule);
    expect(!application.end_capture(), "it stayed valid, so the checks above show nothing");
  });
  good &= passes("host and managed memory are refused", [&] {
    const std::byte on_host{};
    expect(!accelerator.owner_of(&on_host), "host memory has an owner");
    expect(!accelerator.owner_of(application.allocate_managed(cuda::granule).data()),
           "managed memory has an owner");
  });
  good &= passes("only the application's context is active", [&] {
    expect(active_contexts(application.driver()) == 1, "the number is not 1");
  });
  return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace weft::gpu

int main() try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return weft::gpu::run();
} catch (const std::exception& error) {
  std::printf("FAILED   %s\n", error.what());
  return EXIT_FAILURE;
}
