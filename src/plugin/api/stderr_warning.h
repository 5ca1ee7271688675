// Decides which set-up failures are printed on standard error, because by default NCCL prints none.
// When init fails, NCCL goes on over another network. When connect fails, the job ends.
#pragma once

namespace weft::plugin::api {

// Whether NCCL is certain to print warnings where the user sees them.
bool nccl_shows_warnings();

// Whether a failure of init should be printed on standard error. Returns true at most once in a
// process, and only if the user expects Weft to run and NCCL's log will not show the warning.
bool claim_fallback_warning() noexcept;

// Whether a refusal to connect should be printed on standard error. Returns true at most once in a
// process, and only if NCCL's log will not show the warning or NCCL may crash before writing its
// log.
bool claim_refusal_warning() noexcept;

}  // namespace weft::plugin::api
