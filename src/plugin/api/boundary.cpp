// Sends log lines to NCCL's logger, and turns exceptions into warnings and result codes.
#include "plugin/api/boundary.h"

#include <atomic>
#include <cstdio>
#include <new>

#include "common/log.h"
#include "common/shutdown.h"
#include "plugin/api/failure.h"
#include "tracing_impl/tracer.h"

namespace weft::plugin::api {
namespace {

std::atomic<abi::Logger> nccl_logger;

void log_to_nccl(Severity severity, const char* text, const std::source_location& where) {
  const abi::Logger logger = nccl_logger;
  // Nothing is logged after the shutdown, because Weft's threads may then outlive the application's
  // logger.
  if (!logger || shutdown::has_finished()) return;
  // Start-up lines are also flagged INIT, because NCCL's default subsystems leave out NET.
  const unsigned long flags = severity == Severity::warning   ? abi::kLogAll
                              : severity == Severity::startup ? abi::kLogInit | abi::kLogNet
                                                              : abi::kLogNet;
  logger(severity == Severity::warning ? abi::LogLevel::warn : abi::LogLevel::info, flags,
         where.file_name(), static_cast<int>(where.line()), "NET/Weft %s", text);
}

}  // namespace

void use_logger(abi::Logger logger) {
  nccl_logger = logger;
  set_log_sink(log_to_nccl);
}

abi::Result result_of(Blame blame) noexcept {
  switch (blame) {
    case Blame::usage:
      return abi::Result::invalid_usage;
    case Blame::peer:
      return abi::Result::remote_error;
    case Blame::system:
      return abi::Result::system_error;
    case Blame::caller:
      break;
  }
  return abi::Result::internal_error;
}

Failure describe_exception(const char* call, const char* consequence) noexcept {
  const auto describe = [&](Blame blame, const char* what, const char* remedy) {
    Failure failure{blame};
    std::snprintf(failure.line.data(), failure.line.size(), "%s failed: %s%s%s", call, what, remedy,
                  consequence);
    return failure;
  };
  try {
    throw;
  } catch (const SetupError& error) {
    return describe(error.blame(), error.what(), "");
  } catch (const std::bad_alloc&) {
    return describe(Blame::system, "out of host memory", ". Remedy: raise the job's memory limit");
  } catch (const std::exception& error) {
    return describe(
        Blame::system, error.what(),
        ". Remedy: check the limits on threads and open files, or report this as a bug");
  } catch (...) {
    return describe(Blame::caller, "unknown exception", ". Remedy: report this as a bug");
  }
}

abi::Result report_exception(const char* call, const char* consequence, bool fatal) noexcept {
  // A call that the shutdown has refused is not a failure, so it is neither traced nor fatal.
  if (shutdown::has_finished()) return abi::Result::system_error;
  const Failure failure = describe_exception(call, consequence);
  const char* const line = failure.line.data();
  if (fatal) exit_with(line);
  log(Severity::warning, line);
  if (trace::on()) trace::mark(trace::Error{{.cause = std::string_view(line)}});
  return result_of(failure.blame);
}

}  // namespace weft::plugin::api
