// Whether one-sided operations can be offered, and how the CPU reaches their signals. Thread-safe.
#pragma once

#include "common/settings/settings.h"
#include "engine/rma/window.h"
#include "gpu/gdrcopy.h"
#include "ofi/gpu_access.h"

namespace weft::plugin {

class SignalAccess {
 public:
  // Logs what it finds.
  SignalAccess(const ofi::Nic& nic, const ofi::GpuAccess& gpu, Offering asked);

  bool offered() const { return offered_; }
  bool reaches_gpu() const { return missing_for_gpu_.empty(); }

  // Throws SetupError.
  std::unique_ptr<rma::SignalWords> open(std::span<std::byte> window, bool on_gpu) const;

 private:
  std::unique_ptr<gpu::GdrCopy> gdrcopy_;
  std::string missing_for_gpu_;
  bool offered_ = false;
};

}  // namespace weft::plugin
