// Interprets the variables that each launcher sets, and chooses where rank 0 listens.
#include "tool/bench/launcher.h"

#include <sys/socket.h>

#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <string_view>

#include "common/format.h"
#include "tool/bench/options.h"

namespace weft::bench {
namespace {

constexpr int kHighestPort = 65535;
constexpr std::size_t kLongestRunId = 256;

int parse_number(std::string_view name, std::string_view text, int lowest, int highest) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end() || value < lowest || value > highest) {
    throw UsageError(
        formatted("{} is '{}', but must be a number from {} to {}", name, text, lowest, highest));
  }
  return value;
}

// Derives rank 0's port from a job's identity, so that every rank of the job finds the same port
// and jobs that share a host are unlikely to collide. The port is below the range that Linux gives
// to outgoing connections, so that none of those holds it.
std::uint16_t port_for_job(const std::string& identity) {
  return static_cast<std::uint16_t>(20000 + std::hash<std::string>{}(identity) % 10000);
}

// Returns the first host of a Slurm node list. For "gpu[07-09,12]-ib,other" it is "gpu07-ib".
std::string first_slurm_host(std::string_view list) {
  std::string host;
  bool in_brackets = false;
  bool past_first_number = false;
  for (const char c : list) {
    if (c == '[' || c == ']') {
      in_brackets = c == '[';
      past_first_number = false;
    } else if (in_brackets && (c == '-' || c == ',')) {
      past_first_number = true;
    } else if (c == ',') {
      break;
    } else if (!past_first_number) {
      host += c;
    }
  }
  return host;
}

// Returns whether srun started this process. SLURM_PROCID and SLURM_NTASKS do not show that,
// because a batch script has them too, so SLURM_STEP_ID is tested. A batch script lacks it, and in
// the shell of salloc it is one of the numbers that Slurm reserves just below 2^32.
bool in_slurm_step(const Environment& environment) {
  const auto step = environment("SLURM_STEP_ID");
  return step && std::strtoull(step->c_str(), nullptr, 10) < 0xffff'fff0;
}

// Each of the functions named run_of_LAUNCHER returns the text that all `ranks` ranks of one start
// of that launcher share, or an empty string if the launcher gives them none.
std::string run_of_srun(const Environment& environment, int /*ranks*/) {
  const auto job = environment("SLURM_JOB_ID");
  return job ? formatted("Slurm step {}.{}", *job, *environment("SLURM_STEP_ID")) : "";
}

std::string run_of_open_mpi(const Environment& environment, int /*ranks*/) {
  return environment("PMIX_NAMESPACE").value_or("");
}

std::string run_of_pmi(const Environment& environment, int ranks) {
  if (const auto job = environment("PMI_JOBID")) return "PMI job " + *job;
  // MPICH's mpiexec exports no job ID. Its proxy process on each host creates the socket pairs that
  // it passes to the ranks in PMI_FD, so on one host the proxy's process ID identifies the run.
  const auto descriptor = environment("PMI_FD");
  if (!descriptor || environment("MPI_LOCALNRANKS") != std::to_string(ranks)) return {};
  ucred proxy{};
  socklen_t length = sizeof proxy;
  getsockopt(parse_number("PMI_FD", *descriptor, 0, INT_MAX), SOL_SOCKET, SO_PEERCRED, &proxy,
             &length);
  return proxy.pid > 0 ? formatted("PMI proxy {}", proxy.pid) : "";
}

std::string run_of_torchrun(const Environment& environment, int ranks) {
  if (const auto id = environment("TORCHELASTIC_RUN_ID"))
    return formatted("torchrun {}, port {}", *id, environment("MASTER_PORT").value_or(""));
  // Ranks whose RANK is set by hand may be in different Slurm steps, so a step identifies the run
  // only if it holds all of them.
  const bool one_step =
      in_slurm_step(environment) && environment("SLURM_NTASKS") == std::to_string(ranks);
  return one_step ? run_of_srun(environment, ranks) : "";
}

// Returns where rank 0 listens when --root is not given. `size` is the launcher's number of ranks,
// and `run` is the launcher's text for this run.
Address default_root(const Environment& environment, const std::string& size,
                     const std::string& run) {
  const auto master = environment("MASTER_ADDR");
  const auto master_port = environment("MASTER_PORT");
  if (master && master_port) {
    // torchrun's own store listens on MASTER_PORT, so rank 0 takes the next port.
    const int taken = parse_number("MASTER_PORT", *master_port, 1, kHighestPort - 1);
    return {*master, static_cast<std::uint16_t>(taken + 1)};
  }
  if (environment("OMPI_COMM_WORLD_LOCAL_SIZE") == size || environment("MPI_LOCALNRANKS") == size) {
    return {"127.0.0.1", port_for_job(run)};
  }
  // Under srun, rank 0 runs on the first host of the step. That is not assumed under Open MPI's
  // mpirun, whose Slurm step holds only mpirun's daemons and need not begin with rank 0's host.
  const auto hosts = environment("SLURM_STEP_NODELIST");
  if (hosts && in_slurm_step(environment) && !environment("OMPI_COMM_WORLD_SIZE")) {
    return {first_slurm_host(*hosts), port_for_job(environment("SLURM_JOB_ID").value_or("") + "." +
                                                   *environment("SLURM_STEP_ID"))};
  }
  throw UsageError(
      "the launcher does not say where rank 0 runs: pass --root HOST:PORT, with rank 0's host "
      "and a free port");
}

}  // namespace

std::optional<std::string> process_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

Address Address::parse(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == std::string::npos || host.empty() ||
      (!bracketed && host.find(':') != std::string::npos)) {
    throw UsageError(formatted(
        "--root is '{}', but must be HOST:PORT, such as node1:29600 or [fd00::1]:29600", text));
  }
  const int port = parse_number("the port of --root", text.substr(colon + 1), 1, kHighestPort);
  return {host, static_cast<std::uint16_t>(port)};
}

std::string Address::text() const {
  if (host.find(':') != std::string::npos) return formatted("[{}]:{}", host, port);
  return formatted("{}:{}", host, port);
}

std::optional<Placement> find_placement(const Environment& environment,
                                        const std::optional<std::string>& root,
                                        const std::optional<std::string>& run_id) {
  if (run_id && (run_id->empty() || run_id->size() > kLongestRunId)) {
    throw UsageError(formatted("--run-id has {} characters, but must have from 1 to {}",
                               run_id->size(), kLongestRunId));
  }
  struct Launcher {
    const char* rank;
    const char* size;
    // The variable that gives the number of ranks on this host. Slurm has none.
    const char* local_size;
    std::string (*run)(const Environment&, int ranks);
    bool applies = true;
  };
  // The entries are those of torchrun, Open MPI, the MPIs that use PMI, and srun. The first whose
  // variables are set is used. One launcher can start another, which leaves the variables of both,
  // so the innermost comes first: srun may start mpirun or torchrun, and mpirun may start torchrun.
  const std::array launchers{
      Launcher{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", run_of_torchrun},
      Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
               run_of_open_mpi},
      Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", run_of_pmi},
      Launcher{"SLURM_PROCID", "SLURM_NTASKS", nullptr, run_of_srun, in_slurm_step(environment)}};
  for (const Launcher& launcher : launchers) {
    const auto rank = environment(launcher.rank);
    const auto size = environment(launcher.size);
    if (!launcher.applies || !rank || !size) continue;
    const int ranks = parse_number(launcher.size, *size, 1, kMaxRanks);
    if (ranks == 1) break;
    const int own_rank = parse_number(launcher.rank, *rank, 0, ranks - 1);
    const std::string run = launcher.run(environment, ranks);
    return Placement{.rank = own_rank,
                     .size = ranks,
                     .root = root ? Address::parse(*root) : default_root(environment, *size, run),
                     .run = run_id.value_or(run),
                     .on_one_host = launcher.local_size
                                        ? environment(launcher.local_size) == size
                                        : environment("SLURM_STEP_NUM_NODES") == "1"};
  }
  if (root) {
    throw UsageError(
        "--root is for two or more ranks started by mpirun, srun or torchrun: use one of those, "
        "or set RANK and WORLD_SIZE for each process");
  }
  return std::nullopt;
}

}  // namespace weft::bench
