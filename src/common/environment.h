// Changes the environment while other threads of the process may be reading it.
//
// Before glibc 2.41, setenv may free the array that another thread's getenv is reading. In every
// release, unsetenv shifts the later entries down, so such a getenv can miss one. These functions
// point `environ` at a new array instead, and leave the old one intact.
#pragma once

#include <string>

namespace weft {

void set_environment(const char* name, const std::string& value);
void unset_environment(const char* name);

}  // namespace weft
