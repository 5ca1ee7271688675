// Changes the environment while other threads of the process may be reading it.
//
// Before glibc 2.41, setenv frees the array that getenv walks, and in every release unsetenv moves
// entries past a reader. These functions publish a new array instead, and leave the old one intact.
#pragma once

#include <string>

namespace weft {

void set_environment(const char* name, const std::string& value);
void unset_environment(const char* name);

}  // namespace weft
