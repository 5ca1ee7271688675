// A stub of a tuner plugin for NCCL 2.21 that is not Weft's, for the tests of how Weft treats other
// tuners. Its functions are null because only its name is ever read.
#include "nccl/abi_tuner.h"

#pragma GCC visibility push(default)
extern "C" {

constinit weft::abi::TunerV2 ncclTunerPlugin_v2{"other", nullptr, nullptr, nullptr};
}
#pragma GCC visibility pop
