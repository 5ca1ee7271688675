// Reads a process's state from /proc.
#include "common/process_state.h"

#include <fstream>
#include <string>

#include "common/format.h"

namespace weft {

bool is_stopped(int pid) {
  std::string line;
  std::getline(std::ifstream(formatted("/proc/{}/stat", pid)), line);
  // The state follows the command's name, which is in brackets and may itself hold any character.
  const std::size_t end = line.rfind(") ");
  return end != std::string::npos && (line[end + 2] == 'T' || line[end + 2] == 't');
}

}  // namespace weft
