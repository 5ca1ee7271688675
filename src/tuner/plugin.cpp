// The tables that libnccl-tuner-weft.so exports, and the calls behind them.
#include <map>
#include <memory>
#include <mutex>

#include "common/error.h"
#include "common/text.h"
#include "nccl/abi_tuner.h"
#include "tuner/policy.h"
#include "tuner/safe_choices.h"

namespace weft::tuner {
namespace {

using abi::Result;

struct Context {
  Policy policy;
  SafeChoices safe;
};

// Returns the table at `path`, which is read only once in a process. If each communicator read the
// file, replacing it under a running job could give the ranks different rules.
Table table_at(const std::string& path) {
  static std::mutex mutex;
  // The map is never destroyed, because NCCL may call the tuner while the process exits.
  static auto& tables = *new std::map<std::string, Table>;
  const std::lock_guard lock(mutex);
  if (!tables.contains(path)) tables.emplace(path, read_table(path));
  return tables.at(path);
}

std::unique_ptr<Context> make_context(std::size_t ranks, std::size_t nodes, abi::Logger log) {
  const std::string path = setting_text("WEFT_TUNER_FILE");
  if (path.empty()) {
    throw SetupError(
        Blame::usage, "WEFT_TUNER_FILE is not set",
        "set it on every rank to a table from `weft tune`, or unset NCCL_TUNER_PLUGIN");
  }
  const Table table = table_at(path);
  auto context =
      std::make_unique<Context>(Context{Policy(table, ranks, nodes), SafeChoices(nodes)});
  if (log != nullptr) {
    log(abi::LogLevel::info, abi::kLogInit | abi::kLogTuning, __FILE__, __LINE__,
        "TUNER/Weft %s (fingerprint %s): %zu of %zu rules are for %zu ranks on %zu nodes",
        printable(path).c_str(), fingerprint(table).c_str(), context->policy.size(), table.size(),
        ranks, nodes);
  }
  return context;
}

// Makes the tuner's context for one communicator. Any problem is returned as an error, which makes
// NCCL fail the communicator. A rank that carried on without the table would choose differently
// from its peers, and the job would hang.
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
    *context = make_context(ranks, nodes, log).release();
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
  delete static_cast<Context*>(context);
  return Result::success;
}

Result choose(void* context, Collective collective, std::size_t bytes, int pipelined, float** cells,
              int algorithms, int protocols, int registered, int* channels) noexcept {
  Costs costs(reinterpret_cast<float*>(cells), algorithms, protocols);
  const Rule* rule = static_cast<const Context*>(context)->policy.find(
      {collective, bytes, pipelined, registered},
      [&](Choice choice) { return costs.allows(choice); });
  if (rule == nullptr) return Result::success;
  costs.make_cheapest(rule->choice);
  if (rule->channels > 0) *channels = rule->channels;
  return Result::success;
}

Result choose_v3(void* context, Collective collective, std::size_t bytes, int pipelined,
                 float** cells, int algorithms, int protocols, int* channels) noexcept {
  return choose(context, collective, bytes, pipelined, cells, algorithms, protocols, kAny,
                channels);
}

Result choose_v2(void* context, Collective collective, std::size_t bytes, int has_collnet,
                 int has_nvls, int pipelined, int* algorithm, int* protocol,
                 int* channels) noexcept {
  const Context& tuner = *static_cast<const Context*>(context);
  const Rule* rule = tuner.policy.find({collective, bytes, pipelined}, [&](Choice choice) {
    return tuner.safe.allows(collective, choice, has_collnet == 1, has_nvls == 1);
  });
  if (rule == nullptr) return Result::success;
  *algorithm = static_cast<int>(rule->choice.algorithm);
  *protocol = static_cast<int>(rule->choice.protocol);
  if (rule->channels > 0) *channels = rule->channels;
  return Result::success;
}

constexpr const char* kName = "Weft";

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
constinit abi::TunerV2 ncclTunerPlugin_v2{kName, init, choose_v2, finalize};
constinit abi::TunerV3 ncclTunerPlugin_v3{kName, init, choose_v3, finalize};
constinit abi::TunerV4 ncclTunerPlugin_v4{kName, init, choose, finalize};
constinit abi::TunerV5 ncclTunerPlugin_v5{kName, init_v5, choose, finalize};
constinit abi::TunerV6 ncclTunerPlugin_v6{kName, init_v5, choose, finalize, nullptr};
}
#pragma GCC visibility pop

}  // namespace weft::tuner
