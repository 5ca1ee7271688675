// Declarations shared by the files that export the stand-in CUDA runtime's calls. Those files
// declare each call without the trailing arguments that it ignores, and return an int in place of
// the runtime's and the driver's error enumerations.
#pragma once

#include <map>
#include <string_view>

namespace weft::stand_in {

inline constexpr int kSuccess = 0, kInvalidValue = 1, kOutOfMemory = 2, kInvalidDevice = 101;
inline constexpr int kNotReady = 600, kNotSupported = 801;

// Maps the names of CUDA driver calls to the stand-in runtime's implementations, which NCCL looks
// up with cudaGetDriverEntryPoint. The calls are not exported as symbols, so the plugin, which
// loads libcuda.so.1, still uses the stand-in driver of tests/gpu.
using DriverCalls = std::map<std::string_view, void*>;
DriverCalls device_driver_calls();
DriverCalls memory_driver_calls();
DriverCalls stream_driver_calls();
DriverCalls launch_driver_calls();

template <class Function>
DriverCalls::value_type driver_call(std::string_view name, Function function) {
  return {name, reinterpret_cast<void*>(+function)};
}

}  // namespace weft::stand_in
