// Sets the variables that choose Weft, and executes the job's command.
//
// A job's script may overwrite any one variable, so Weft is chosen in two ways: by a preloaded
// library that redirects NCCL to it, and by its path in NCCL_NET_PLUGIN, which most releases take.
#include "tool/run/run.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "common/error.h"
#include "common/format.h"
#include "common/settings/ofi_settings.h"
#include "common/text.h"
#include "tool/bench/net.h"
#include "tool/bench/options.h"

namespace weft::tool::launch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRedirect = "libnccl-redirect-weft.so";

// Appends `entry` to a list with colons, in place of any entries that end in `replaced`. An outer
// `weft run` may have left such an entry, perhaps of another installation.
void append_to_list(const char* variable, const std::string& entry, std::string_view replaced) {
  const std::string list = environment(variable);
  std::vector<std::string_view> entries;
  if (!list.empty()) entries = split(list, ':');
  std::erase_if(entries, [&](std::string_view old) {
    return old == entry || (old.ends_with(replaced) && old.find(' ') == std::string_view::npos);
  });
  entries.push_back(entry);
  setenv(variable, joined(entries, ":").c_str(), 1);
}

void preload_redirection(const fs::path& folder) {
  // LD_PRELOAD cannot hold a path with a space, whereas LD_LIBRARY_PATH can.
  const bool has_space = folder.string().find(' ') != std::string::npos;
  if (has_space) append_to_list("LD_LIBRARY_PATH", folder, folder.string());
  append_to_list("LD_PRELOAD", has_space ? fs::path(kRedirect) : folder / kRedirect, kRedirect);
  // A program that is built with AddressSanitizer would otherwise refuse to start beside any
  // preload.
  constexpr const char* kAllowPreloads = "verify_asan_link_order=0";
  append_to_list("ASAN_OPTIONS", kAllowPreloads, kAllowPreloads);
}

// Open MPI's mpirun gives ranks on other hosts only the variables that its command line names. It
// can start each rank through an agent, though, and passes its own settings on.
void start_open_mpi_ranks_through_us() {
  const std::string self = fs::read_symlink("/proc/self/exe");
  if (self.find(' ') != std::string::npos) return;  // Open MPI splits the agent at spaces.
  constexpr const char* kArguments = " run --";
  for (const char* variable : {"OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"}) {
    // An agent of the user's own is kept.
    if (const std::string agent = environment(variable);
        agent.empty() || agent.ends_with(kArguments))
      setenv(variable, (self + kArguments).c_str(), 1);
  }
}

fs::path own_plugin() try { return bench::find_own_plugin(); } catch (const bench::UsageError&) {
  throw SetupError(Blame::usage, "libnccl-net-weft.so is not installed with this program",
                   "install Weft whole");
}

fs::path installed_plugin() {
  fs::path plugin = own_plugin();
  const fs::path folder = plugin.parent_path();
  if (!fs::exists(folder / kRedirect)) {
    throw SetupError(Blame::usage, formatted("{} lacks {}", printable(folder.string()), kRedirect),
                     "install Weft whole");
  }
  if (folder.string().find_first_of(":;,$") != std::string::npos) {
    throw SetupError(Blame::usage,
                     formatted("NCCL or the dynamic loader would misread the path {}",
                               printable(folder.string())),
                     "move Weft to a folder whose path has no colon, semicolon, comma or $");
  }
  return plugin;
}

}  // namespace

int run(const std::vector<std::string>& command) {
  const fs::path plugin = installed_plugin();
  setenv("NCCL_NET_PLUGIN", plugin.c_str(), 1);
  // NCCL_NET makes the job fail, where NCCL would otherwise fall back to another network.
  setenv("NCCL_NET", network_name(), 1);
  preload_redirection(plugin.parent_path());
  start_open_mpi_ranks_through_us();

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  // Open MPI looks for a rank's program in the working folder too, but passes on only its name.
  if (errno == ENOENT && !environment("OMPI_COMM_WORLD_RANK").empty())
    execv(arguments.front(), arguments.data());
  const int cause = errno;
  std::fprintf(stderr, "weft run: cannot start %s: %s\n", printable(command.front()).c_str(),
               std::generic_category().message(cause).c_str());
  constexpr int kNotFound = 127, kNotExecutable = 126;
  return cause == ENOENT ? kNotFound : kNotExecutable;
}

}  // namespace weft::tool::launch
