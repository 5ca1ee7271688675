// The exported tuner tables, and the calls behind them.
#include "plugin/api/tuner_tables.h"

#include <atomic>
#include <cstdio>
#include <memory>

#include "common/error.h"
#include "common/text.h"
#include "nccl/abi_tuner.h"
#include "plugin/api/stderr_warning.h"
#include "plugin/nccl_settings.h"
#include "tuner/cta_policy.h"
#include "tuner/named_tuner.h"
#include "tuner/rules_in_force.h"
#include "tuner/tuner.h"

namespace weft::plugin::api {
namespace {

enum class NetInit : std::uint8_t { not_called, failed, succeeded };
std::atomic<NetInit> net_init = NetInit::not_called;
std::atomic<bool> net_in_use = false;

namespace tuning {

using abi::Collective;
using abi::Result;
using tuner::Rule;
using tuner::Tuner;

// Before 2.28, NCCL takes `none` for the name of a missing library, and comes here instead.
bool is_turned_off() { return iequals(environment(tuner::kTunerVariable), "none"); }

// Whether NCCL is to find a tuner in this library. Any tuner, even one with no rules, turns off the
// choices that NCCL_CTA_POLICY_EFFICIENCY makes. So a process that has loaded Weft as its network
// finds none unless there are rules to follow.
bool is_offered() noexcept try {
  if (net_init == NetInit::not_called) return true;
  if (tuner::names_wefts_tuner(environment(tuner::kTunerVariable))) return true;
  return net_init == NetInit::succeeded && !is_turned_off() &&
         !tuner::rules_in_force().table.empty();
} catch (...) {
  return true;  // The tuner's init meets the same failure, and reports it.
}

// Whether NCCL connects the ranks of a communicator only when an operation needs that.
bool connects_on_demand() {
  return nccl_number("NCCL_RUNTIME_CONNECT", 1) != 0 && nccl_number("NCCL_CUMEM_ENABLE", 1) != 0;
}

void log_start(abi::Logger log, const tuner::RulesInForce& rules, const Tuner& made,
               std::size_t ranks, std::size_t nodes) {
  log(abi::LogLevel::info, abi::kLogInit | abi::kLogTuning, __FILE__, __LINE__,
      "TUNER/Weft %s: %zu of %zu rules are for %zu ranks on %zu nodes%s",
      rules.sources.empty() ? "has no table" : rules.sources.c_str(), made.size(),
      rules.table.size(), ranks, nodes,
      made.size() > 0 && made.keeps_algorithm() ? ". The first operation keeps NCCL's algorithm, "
                                                  "until the ranks have compared their rules"
                                                : "");
  static std::atomic_flag warned;
  if (!tuner::asks_for_efficiency(nccl_setting(tuner::kCtaPolicyVariable).value_or("")) ||
      warned.test_and_set())
    return;
  log(abi::LogLevel::warn, abi::kLogAll, __FILE__, __LINE__, "TUNER/Weft %s",
      tuner::kEfficiencyIsLost);
  if (!nccl_shows_warnings()) std::fprintf(stderr, "TUNER/Weft %s\n", tuner::kEfficiencyIsLost);
}

std::unique_ptr<Tuner> make_tuner(std::size_t ranks, std::size_t nodes, abi::Logger log) {
  const tuner::RulesInForce rules =
      is_turned_off() ? tuner::RulesInForce{} : tuner::rules_in_force();
  auto made = std::make_unique<Tuner>(rules.table, ranks, nodes);
  if (net_in_use && nodes > 1 && connects_on_demand()) made->keep_first_algorithm();
  if (log != nullptr) log_start(log, rules, *made, ranks, nodes);
  return made;
}

// Makes the tuner of one communicator. Any problem is returned as an error, which makes NCCL fail
// the communicator. A rank that carried on without its table would choose differently from its
// peers.
Result init(std::size_t ranks, std::size_t nodes, abi::Logger log, void** context) noexcept {
  const auto fail = [&](Result result, const char* what, const char* remedy) {
    if (log != nullptr) {
      log(abi::LogLevel::warn, abi::kLogAll, __FILE__, __LINE__, "TUNER/Weft %s%s", what, remedy);
    }
    return result;
  };
  // The context is cleared first, because NCCL passes it to `finalize` even if `init` has failed.
  *context = nullptr;
  try {
    *context = make_tuner(ranks, nodes, log).release();
    return Result::success;
  } catch (const SetupError& error) {
    return fail(Result::invalid_usage, error.what(), "");
  } catch (const std::exception& error) {
    return fail(Result::system_error, error.what(),
                ". Remedy: raise the job's memory limit, or report this as a bug");
  }
}

Result init_v5(void** context, std::uint64_t, std::size_t ranks, std::size_t nodes, abi::Logger log,
               abi::NvlDomains*, abi::ModelConstants*) noexcept {
  return init(ranks, nodes, log, context);
}

Result finalize(void* context) noexcept {
  delete static_cast<Tuner*>(context);
  return Result::success;
}

Result choose(void* context, Collective collective, std::size_t bytes, int pipelined, float** cells,
              int algorithms, int protocols, int registered, int* channels) noexcept {
  tuner::Costs costs(reinterpret_cast<float*>(cells), algorithms, protocols);
  const Rule* rule =
      static_cast<Tuner*>(context)->choose({collective, bytes, pipelined, registered}, costs);
  if (rule != nullptr && rule->channels > 0) *channels = rule->channels;
  return Result::success;
}

Result choose_v3(void* context, Collective collective, std::size_t bytes, int pipelined,
                 float** cells, int algorithms, int protocols, int* channels) noexcept {
  return choose(context, collective, bytes, pipelined, cells, algorithms, protocols, tuner::kAny,
                channels);
}

Result choose_v2(void* context, Collective collective, std::size_t bytes, int has_collnet,
                 int has_nvls, int pipelined, int* algorithm, int* protocol,
                 int* channels) noexcept {
  const Rule* rule = static_cast<const Tuner*>(context)->choose_without_costs(
      {collective, bytes, pipelined}, has_collnet == 1, has_nvls == 1);
  if (rule == nullptr) return Result::success;
  *algorithm = static_cast<int>(rule->choice.algorithm);
  *protocol = static_cast<int>(rule->choice.protocol);
  if (rule->channels > 0) *channels = rule->channels;
  return Result::success;
}

Result size_chunks(void* context, Collective collective, std::size_t bytes, int algorithm,
                   int protocol, int /*channels*/, std::size_t* chunk) noexcept {
  const std::uint64_t size = static_cast<const Tuner*>(context)->chunk_bytes(
      collective, bytes,
      {static_cast<abi::Algorithm>(algorithm), static_cast<abi::Protocol>(protocol)});
  if (size != 0) *chunk = size;
  return Result::success;
}

// The tables are not constant, because NCCL may write to a table that it has found.
constinit abi::TunerV2 v2{tuner::kTunerName, init, choose_v2, finalize};
constinit abi::TunerV3 v3{tuner::kTunerName, init, choose_v3, finalize};
constinit abi::TunerV4 v4{tuner::kTunerName, init, choose, finalize};
constinit abi::TunerV5 v5{tuner::kTunerName, init_v5, choose, finalize};
constinit abi::TunerV6 v6{tuner::kTunerName, init_v5, choose, finalize, size_chunks};

}  // namespace tuning
}  // namespace

void note_net_init(bool succeeded) { net_init = succeeded ? NetInit::succeeded : NetInit::failed; }

void note_net_in_use() { net_in_use = true; }

// Exports a table as an indirect symbol. dlsym calls the symbol's resolver and returns its result,
// so a null result hides the table. Compilers offer indirect symbols only for functions, so the
// table is declared as one, which nothing calls.
#define WEFT_EXPORT_TUNER(version)                                                          \
  extern "C" auto weft_resolve_tuner_##version()->void (*)() {                              \
    return tuning::is_offered() ? reinterpret_cast<void (*)()>(&tuning::version) : nullptr; \
  }                                                                                         \
  extern "C" [[gnu::visibility("default"),                                                  \
               gnu::ifunc("weft_resolve_tuner_" #version)]] void ncclTunerPlugin_##version();

WEFT_EXPORT_TUNER(v2)
WEFT_EXPORT_TUNER(v3)
WEFT_EXPORT_TUNER(v4)
WEFT_EXPORT_TUNER(v5)
WEFT_EXPORT_TUNER(v6)

}  // namespace weft::plugin::api
