// When init fails, NCCL goes on over another network, and by default prints nothing about it.
#pragma once

namespace weft::nccl {

// Whether this failure of init should be printed on standard error. That is so once in a process,
// if somebody expects Weft to run there and NCCL's log will not show the warning.
bool claim_fallback_notice() noexcept;

}  // namespace weft::nccl
