// The flags and the help of `weft drill`.
#include <algorithm>
#include <charconv>
#include <memory>

#include "common/stats/drill.h"
#include "common/text.h"
#include "tool/bench/options.h"
#include "tool/command_line.h"
#include "tool/drill/drill.h"

namespace weft::tool {
namespace {

constexpr const char* kDrillExamples =
    R"(The job drops what it sends on the rail, as a cut link would, and must find that out and fail over
by itself. No NIC is touched. The silence ends on time even if this command is killed. It may last
from 1 s to two thirds of the job's WEFT_PEER_TIMEOUT, which makes 20 s by default.

The exit status is 0 if the job carried on, 1 if it did not, 2 for a bad command line, 3 if the
drill could not tell, as with an idle job, and 4 if no drill was possible or safe.

Examples:
  weft drill rdmap80s0      that NIC, in every process of yours on this host
  weft drill 1 --for 20s    rail 1 of every device that those processes use
  weft drill eth1 4117 --json
                            that NIC, in process 4117 alone)";

// Parses a time such as 10, 2.5s, 1500 ms or 1 min. A bare number is in seconds.
std::chrono::milliseconds parse_silence(std::string_view text) {
  text = trim(text);
  double number = 0;
  const char* start = std::to_address(text.begin());
  const char* end = std::to_address(text.end());
  const char* rest = std::from_chars(start, end, number, std::chars_format::fixed).ptr;
  const std::string one_unit = "1 " + std::string(rest, end);
  const std::uint64_t unit_ms = parse_seconds(one_unit) ? *parse_seconds(one_unit) * 1000
                                                        : parse_milliseconds(one_unit).value_or(0);
  const std::chrono::duration<double, std::milli> time(number * static_cast<double>(unit_ms));
  if (time.count() >= 1000 && time <= stats::kLongestDrill)
    return std::chrono::round<std::chrono::milliseconds>(time);
  throw CLI::ValidationError("--for", formatted("give a time from 1 s to {} min, such as 10s",
                                                stats::kLongestDrill.count()));
}

int run_drill(const drill::Options& options, bool json) {
  drill::Report report;
  try {
    report = judge(run(options, [&](const drill::Recording& recording) {
      if (!json) print(announcement(recording));
    }));
  } catch (const drill::NoDrill& stop) {
    report = {stop.verdict, stop.reason};
  } catch (const bench::UsageError&) {
    throw;
  } catch (const std::exception& error) {
    // main() would exit with 1, which here means that the job did not carry on.
    report = {drill::Verdict::could_not_tell, printable(error.what())};
  }
  const bool written = print(json ? to_json(report) : to_text(report)) == EXIT_SUCCESS;
  return static_cast<int>(written ? report.verdict : drill::Verdict::could_not_tell);
}

}  // namespace

void add_drill_command(CLI::App& app, Command& command) {
  const auto options = std::make_shared<drill::Options>();
  const auto json = std::make_shared<bool>();
  CLI::App& parser = *app.add_subcommand(
      "drill", "Silence one rail of a running job for a while, and watch it fail over");
  parser.footer(kDrillExamples);
  parser.add_option("rail", options->rail, "A NIC's name or a rail's number, as in weft stats")
      ->type_name("RAIL")
      ->required();
  parser.add_option("pids", options->pids, "Only these processes")->type_name("PID");
  parser
      .add_option_function<std::string>(
          "--for,--duration",
          [=](const std::string& text) { options->duration = parse_silence(text); },
          formatted("How long the rail stays silent ({} s)", drill::kUsualSilence.count()))
      ->type_name("TIME");
  parser.add_flag("--json", *json, "Print one JSON document");
  parser.callback([=, &command] { command = [=] { return run_drill(*options, *json); }; });
}

}  // namespace weft::tool
