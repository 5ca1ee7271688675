// Decides which set-up failures are printed on standard error, because by default NCCL prints none.
// When init fails, NCCL goes on over another network. When connect fails, the job ends.
#pragma once

namespace weft::plugin::api {

// Whether this failure of init should be printed on standard error. That is so once in a process,
// if somebody expects Weft to run there and NCCL's log will not show the warning.
bool claim_fallback_notice() noexcept;

// Whether this refusal to connect should be printed on standard error. That is so once in a
// process, if NCCL's log will not show the warning, or if NCCL may crash before it has written the
// log out.
bool claim_refusal_notice() noexcept;

}  // namespace weft::plugin::api
