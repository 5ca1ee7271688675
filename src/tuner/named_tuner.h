// Finds the tuner that NCCL_TUNER_PLUGIN names, as NCCL would.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::tuner {

inline constexpr const char* kTunerVariable = "NCCL_TUNER_PLUGIN";
inline constexpr const char* kTunerName = "Weft";

struct NamedTuner {
  enum class Kind : std::uint8_t {
    // No library of that name loads. From 2.21, NCCL then looks for a tuner in the net plugin.
    missing,
    // The variable says `none`, or names a library that holds no tuner. NCCL then has no tuner.
    none,
    weft,
    other,
  };
  Kind kind;
  // Another maker's tuner gives its name here. If there is no tuner, this says why.
  std::string detail{};
};

// Looks for the tuner that NCCL 2.`release` would load if NCCL_TUNER_PLUGIN were `asked`, which is
// empty if the variable is unset. The library stays loaded, since NCCL is about to load it too.
NamedTuner find_named_tuner(const std::string& asked, int release);

// Whether a value of NCCL_TUNER_PLUGIN asks for Weft's tuner by its own name.
bool names_wefts_tuner(std::string_view asked);

}  // namespace weft::tuner
