// Times and checks a collective at each size, or repeats it for --soak.
#include "tool/bench/collective.h"

#include <algorithm>
#include <array>

#include "common/format.h"

namespace weft::bench {
namespace {

struct Outcome {
  double seconds;
  std::uint64_t wrong;
};

// Times the collective at one size, and then checks it in a separate run with fresh data. The timed
// runs are not checked, because each in-place run takes the result of the run before as its input.
Outcome time_and_check(Job& job, Collective& collective, std::size_t bytes, bool in_place) {
  const auto repeat = [&](std::size_t count) {
    job.watchdog.expect(formatted("an {} of {} bytes", name_of(job.options.mode), bytes));
    for (std::size_t i = 0; i < count; ++i) collective.run();
  };
  const std::uint64_t seed = bytes * 4 + (in_place ? 2 : 0);

  collective.fill(in_place, seed);
  repeat(job.options.warmup);
  job.bootstrap.barrier([&] { job.backoff.after_pass(false); });
  const Stopwatch stopwatch;
  repeat(job.options.iterations);
  const double seconds = stopwatch.seconds() / static_cast<double>(job.options.iterations);

  // The barrier keeps this rank's next fill from taking the processor from a rank that is still
  // being timed.
  job.bootstrap.barrier();
  collective.fill(in_place, seed + 1);
  repeat(1);
  return {seconds, collective.count_wrong()};
}

// Returns the mean of the ranks' times and the sum of their wrong values. Every rank must call it.
CollectiveRow::Result over_all_ranks(Job& job, const Collective::Shape& shape,
                                     const Outcome& ours) {
  CollectiveRow::Result result{};
  for (const Outcome& outcome : job.bootstrap.gather(ours)) {
    result.seconds += outcome.seconds / job.bootstrap.size();
    result.wrong += outcome.wrong;
  }
  result.algorithm_gb_per_s = static_cast<double>(shape.bytes) / result.seconds / 1e9;
  result.bus_gb_per_s = result.algorithm_gb_per_s * shape.bus_factor;
  return result;
}

void report_row(Job& job, const Collective::Shape& shape, const Outcome& out_of_place,
                const Outcome& in_place) {
  job.report.add(CollectiveRow{shape.bytes, shape.count, over_all_ranks(job, shape, out_of_place),
                               over_all_ranks(job, shape, in_place)});
}

// Implements --soak: runs and checks the collective at every size, again and again, until the time
// is up or some rank finds a wrong value. Each operation has input of its own, so that none can
// pass its check on what an earlier one left behind.
void soak(Job& job, Collective& collective) {
  const std::vector<std::size_t> sizes = sizes_of(job.options);
  std::vector<std::array<Outcome, 2>> totals(sizes.size());
  std::uint64_t operations = 0, rounds = 0;
  const Stopwatch whole;
  for (bool over = false; !over; ++rounds) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      collective.resize(sizes[i]);
      job.watchdog.expect(formatted("an {} of {} bytes", name_of(job.options.mode), sizes[i]));
      for (const bool in_place : {false, true}) {
        Outcome& total = totals[i][in_place];
        collective.fill(in_place, operations++);
        const Stopwatch stopwatch;
        collective.run();
        total.seconds += stopwatch.seconds();
        total.wrong += collective.count_wrong();
        over |= total.wrong > 0;
      }
    }
    const std::vector<int> votes =
        job.bootstrap.gather<int>(over || whole.seconds() >= *job.options.soak_seconds);
    over = std::ranges::max(votes) != 0;
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    for (Outcome& total : totals[i]) total.seconds /= static_cast<double>(rounds);
    report_row(job, collective.resize(sizes[i]), totals[i][0], totals[i][1]);
  }
  job.report.set_checked_operations(operations);
}

}  // namespace

void measure_collective(Job& job, Collective& collective) {
  // The barrier keeps any rank from posting until all have connected, because NCCL too posts
  // nothing before both ends of a connection are open.
  job.bootstrap.barrier();
  if (job.options.soak_seconds) return soak(job, collective);
  for (const std::size_t bytes : sizes_of(job.options)) {
    const Collective::Shape shape = collective.resize(bytes);
    const Outcome out_of_place = time_and_check(job, collective, shape.bytes, false);
    report_row(job, shape, out_of_place, time_and_check(job, collective, shape.bytes, true));
  }
}

}  // namespace weft::bench
