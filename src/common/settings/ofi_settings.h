// What becomes of aws-ofi-nccl's variables, which existing job scripts set.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// The value that some OFI_NCCL_ variable gives one of our settings, if the user has given none.
std::optional<std::string> inherited_value(std::string_view setting);

struct OfiNote {
  bool has_effect;
  std::string text;
};
// One for each OFI_NCCL_ variable that is set.
std::vector<OfiNote> describe_ofi_settings();

// The name that NCCL_NET must find in our tables.
const char* network_name();

std::string ofi_settings_reference();  // A table, in Markdown.

}  // namespace weft
