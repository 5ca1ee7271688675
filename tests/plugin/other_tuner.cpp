// The table of another maker's tuner for NCCL 2.21. Only its name is ever read.
#include "nccl/abi_tuner.h"

#pragma GCC visibility push(default)
extern "C" {

constinit weft::abi::TunerV2 ncclTunerPlugin_v2{"other", nullptr, nullptr, nullptr};
}
#pragma GCC visibility pop
