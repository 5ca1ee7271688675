// Decides whether RMA and GIN can be offered, and gives the CPU access to the signal words of a
// window. Thread-safe.
#pragma once

#include "common/settings/settings.h"
#include "engine/rma/window.h"
#include "gpu/gdrcopy.h"
#include "ofi/gpu_access.h"

namespace weft::plugin {

class SignalAccess {
 public:
  // Logs whether RMA and GIN are offered, and if not, why.
  SignalAccess(const ofi::Nic& nic, const ofi::GpuAccess& gpu, Tristate asked);

  bool offered() const { return offered_; }
  bool reaches_gpu() const { return missing_for_gpu_.empty(); }

  // Throws SetupError if the window is in GPU memory that the CPU cannot reach.
  std::unique_ptr<rma::SignalWords> open(std::span<std::byte> window, bool on_gpu) const;

 private:
  const gpu::Accelerator* accelerator_;  // Not null if reaches_gpu().
  std::unique_ptr<gpu::GdrCopy> gdrcopy_;
  // Says what is lacking for windows in GPU memory. Empty if nothing is.
  std::string missing_for_gpu_;
  bool offered_ = false;
};

}  // namespace weft::plugin
