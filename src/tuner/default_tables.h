// The tables that Weft brings for some instance types. They are the files in src/tuner/defaults,
// from which the build generates the definition of this function.
#pragma once

#include <string_view>

namespace weft::tuner {

// Returns the text of the file NAME.csv, or an empty string if there is no such file.
std::string_view default_table_text(std::string_view name);

}  // namespace weft::tuner
