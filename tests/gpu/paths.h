// The combinations of instance type, fabric and rail count on which the plugin can reach GPU
// memory. The GPU suites take them as test parameters.
#pragma once

#include "gpu/stand_in.h"
#include "plugin/harness/job.h"

namespace weft::test {

struct Path {
  const char* name;
  const char* profile;
  const char* fabric;
  int rails;

  bool tagged() const { return profile == std::string_view("p4d"); }

  Job job(Environment environment = {}) const {
    environment.emplace("WEFT_FABRIC", fabric);
    return {.network = {.rails = rails},
            .environment = std::move(environment),
            .machine = {std::string("--profile=") + profile}};
  }
};
inline void PrintTo(const Path& path, std::ostream* out) { *out << path.name; }

inline constexpr Path kDirect{"Direct", "p5", "efa-direct", 4};
inline constexpr Path kUnsolicited{"Unsolicited", "p5en", "efa-direct", 2};
inline constexpr Path kEfaFabric{"EfaFabric", "p5", "efa", 2};
inline constexpr Path kTagged{"Tagged", "p4d", "efa", 1};
inline constexpr Path kTaggedRails{"TaggedRails", "p4d", "efa", 2};

// How many times the stand-in driver has seen a call or an event; see StandIn::count.
inline int count_of(const std::string& event) { return gpu::find_stand_in()->count(event); }

}  // namespace weft::test
