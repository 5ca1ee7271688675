#include "bench/collective.h"

#include "base/format.h"

namespace weft::bench {
namespace {

struct Outcome {
  double seconds;
  std::uint64_t wrong;
};

// The check has a run of its own: in place, the timed runs feed on each other's results.
Outcome time_and_check(Job& job, Collective& collective, std::size_t bytes, bool in_place) {
  const auto repeat = [&](std::size_t count) {
    job.watchdog.expect(formatted("an {} of {} bytes", name_of(job.options.mode), bytes));
    for (std::size_t i = 0; i < count; ++i) collective.run();
  };
  const std::uint64_t seed = bytes * 4 + (in_place ? 2 : 0);

  collective.fill(in_place, seed);
  repeat(job.options.warmup);
  job.team.barrier([&] { job.pacer.after_pass(false); });
  const Stopwatch stopwatch;
  repeat(job.options.iterations);
  const double seconds = stopwatch.seconds() / static_cast<double>(job.options.iterations);

  job.team.barrier();  // Filling must not take the processor from a rank that is still timed.
  collective.fill(in_place, seed + 1);
  repeat(1);
  return {seconds, collective.count_wrong()};
}

CollectiveRow::Half measure_half(Job& job, Collective& collective, const Collective::Shape& shape,
                                 bool in_place) {
  CollectiveRow::Half half{};
  for (const Outcome& outcome :
       job.team.gather(time_and_check(job, collective, shape.bytes, in_place))) {
    half.seconds += outcome.seconds / job.team.size();
    half.wrong += outcome.wrong;
  }
  half.algorithm_gb_per_s = static_cast<double>(shape.bytes) / half.seconds / 1e9;
  half.bus_gb_per_s = half.algorithm_gb_per_s * shape.bus_factor;
  return half;
}

}  // namespace

void measure_collective(Job& job, Collective& collective) {
  for (const std::size_t bytes : sizes_of(job.options)) {
    const Collective::Shape shape = collective.resize(bytes);
    job.report.add(CollectiveRow{shape.bytes, shape.count,
                                 measure_half(job, collective, shape, false),
                                 measure_half(job, collective, shape, true)});
  }
}

}  // namespace weft::bench
