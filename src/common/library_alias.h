// Gives a shared library a further name, within this process only.
#pragma once

#include <string_view>

namespace weft {

// Makes dlopen(`name`) lead to the symbols of the library whose soname is `target`, for the rest of
// the process's life. Returns false if it cannot. Each name may have up to 63 characters.
bool add_library_alias(std::string_view name, std::string_view target);

}  // namespace weft
