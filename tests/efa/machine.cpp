// Creates an emulated machine's folder in /dev/shm, and applies faults and limits to its state.
#include "efa/machine.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <system_error>

#include "common/format.h"
#include "common/text.h"
#include "efa/pci_tree.h"

namespace efa {
namespace {

namespace fs = std::filesystem;
using weft::formatted;

constexpr std::string_view kPrefix = "/dev/shm/emulated-efa-";

[[noreturn]] void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

weft::UniqueFd lock(const fs::path& folder, int how) {
  weft::UniqueFd held(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (flock(held.number(), how) != 0) return {};
  return held;
}

// Removes the folders of machines whose creating process was killed. A living creator locks its
// folder before it writes the state file, so a folder with that file and no lock is abandoned.
void remove_abandoned_machines() {
  std::error_code ignored;
  for (const fs::path& folder : fs::directory_iterator(fs::path(kPrefix).parent_path(), ignored)) {
    if (folder.string().starts_with(kPrefix) && fs::exists(folder / "state", ignored) &&
        lock(folder, LOCK_EX | LOCK_NB).is_open()) {
      fs::remove_all(folder, ignored);
    }
  }
}

}  // namespace

Machine::Machine(const Options& options) : folder_(kPrefix) {
  folder_.append(6, 'X');
  const Spec spec = parse_spec(options);
  remove_abandoned_machines();
  if (mkdtemp(folder_.data()) == nullptr) throw_errno("cannot make " + folder_);
  maker_ = getpid();
  in_use_ = lock(folder_, LOCK_SH);
  build(spec);
  std::ofstream(folder_ + "/options") << weft::joined(options, "\n");
}

void Machine::build(const Spec& spec) {
  state_ = create_state(folder_, spec.nics);
  if (!state_) throw_errno("cannot make a machine in " + folder_);
  state_->identity = std::random_device()();
  state_->hardware = spec.hardware;
  state_->limits = spec.limits;
  const PciTree tree = write_pci_tree(spec, state_->identity, folder_);
  for (int i = 0; i < spec.nics; ++i) {
    tree.nics[i].name.copy(at(i).name.data(), at(i).name.size() - 1);
    at(i).guid = tree.nics[i].guid;
  }
  environment_ = {{kMachineVariable, folder_},
                  {"EFA_EMULATOR_GPUS", weft::joined(tree.gpus, ",")},
                  {"SYSFS_PATH", folder_ + "/sys"},
                  {"HWLOC_XMLFILE", folder_ + "/topology.xml"}};
}

Machine::Machine() : folder_(weft::environment(kMachineVariable)) {
  if (folder_.empty()) {
    throw std::runtime_error(
        formatted("{} is not set; run this under tests/efa/run", kMachineVariable));
  }
  state_ = open_state(folder_);
  if (!state_) throw_errno("cannot open the machine in " + folder_);
}

Machine::~Machine() {
  std::error_code ignored;
  if (maker_ == getpid()) fs::remove_all(folder_, ignored);
}

bool Machine::is_present() { return !weft::environment(kMachineVariable).empty(); }

Options Machine::options() const {
  Options words;
  std::ifstream file(folder_ + "/options");
  for (std::string word; std::getline(file, word);) words.push_back(word);
  return words;
}

Nic& Machine::at(int nic) const {
  if (nic >= 0 && nic < nics()) return state_->nic(nic);
  throw std::invalid_argument(formatted("there is no NIC {}; give 0 to {}", nic, nics() - 1));
}

std::string Machine::nic_name(int nic) const { return at(nic).name.data(); }

Counters Machine::counters(int nic) const {
  const auto& events = at(nic).events;
  return {.bytes_sent = events[kBytesSent],
          .bytes_received = events[kBytesReceived],
          .sends = events[kSends],
          .writes = events[kWrites],
          .reads = events[kReads],
          .errors = events[kErrors],
          .not_ready = events[kNotReady],
          .queue_pairs = state_->held(nic, kQueuePairs),
          .domains = state_->held(nic, kDomains),
          .registrations = state_->held(nic, kRegions)};
}

void Machine::fail(int nic) const { at(nic).health = Health::failed; }

void Machine::cut_off(int nic) const { at(nic).health = Health::cut_off; }

void Machine::slow(int nic, std::uint64_t megabits) const {
  at(nic).megabits = megabits;
  at(nic).sending_until = at(nic).receiving_until = 0;
}

void Machine::stall_admin(int nic, std::chrono::duration<double> timeout) const {
  AdminQueue& admin = at(nic).admin;
  admin.timeout_ms = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  admin.current_stall = ++admin.last_stall;
}

void Machine::refuse_addresses(int nic) const { at(nic).admin.refuses_addresses = true; }

void Machine::restore(int nic) const {
  at(nic).admin.current_stall = 0;
  at(nic).admin.refuses_addresses = false;
  slow(nic, 0);
  at(nic).health = Health::working;
}

void Machine::limit(const Options& limits) const { parse_limits(limits, state_->limits); }

}  // namespace efa
