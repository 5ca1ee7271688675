// Handles the OFI_NCCL_ variables of aws-ofi-nccl, which existing job scripts set.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// Returns the value that an OFI_NCCL_ variable gives the Weft setting of this name, if any does.
// The caller uses it only if the user has not set the Weft setting itself.
std::optional<std::string> inherited_value(std::string_view setting);

struct OfiNote {
  bool has_effect;
  std::string text;
};
// Returns a note on each OFI_NCCL_ variable that is set, which says what Weft makes of it.
std::vector<OfiNote> describe_ofi_settings();

// The name under which the plugin presents itself to NCCL. It is "Weft", unless NCCL_NET asks for
// one of aws-ofi-nccl's names.
const char* network_name();

// Returns a Markdown table of all the OFI_NCCL_ variables that Weft knows.
std::string ofi_settings_reference();

}  // namespace weft
