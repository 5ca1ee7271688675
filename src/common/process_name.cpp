// The forms in which a process's name is printed.
#include "common/process_name.h"

#include "common/format.h"
#include "common/text.h"

namespace weft {

std::string printable_up_to_nul(std::string_view field) {
  return printable(field.substr(0, field.find('\0')));
}

std::string ProcessName::address() const {
  return pid == 0 ? host.text() : formatted("{}:{}", host.text(), pid);
}

std::string ProcessName::text() const {
  return rank < 0 ? address() : formatted("{} (rank {})", address(), rank);
}

std::string ProcessName::title() const {
  return rank < 0 ? formatted("process {} on {}", pid, host.text())
                  : formatted("rank {} on {}", rank, host.text());
}

}  // namespace weft
