// What `weft doctor` has found, and how it is shown.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tool/doctor/rate_table.h"

namespace weft::tool::doctor {

enum class Verdict : std::uint8_t { ok, warning, failure };

struct Finding {
  std::string check;
  Verdict verdict;
  std::string detail, remedy;
  // The nodes to which the finding applies. Empty in a run without a launcher, and for a finding
  // about the network as a whole.
  std::vector<std::string> nodes;
};

class Findings {
 public:
  void ok(const char* check, std::string detail) { add({check, Verdict::ok, std::move(detail)}); }
  // warn() and fail() add a warning and a failure. `text` may be one of the plugin's messages,
  // which end in ". Remedy: ...". That ending is cut off, and is used as the remedy if `remedy` is
  // empty.
  void warn(const char* check, std::string_view text, std::string_view remedy = {});
  void fail(const char* check, std::string_view text, std::string_view remedy = {});
  // Adds `finding`. If an earlier finding has the same check and detail, only the new nodes are
  // added, to that earlier finding.
  void add(Finding finding);
  void append(const Findings& others) {
    for (const Finding& finding : others.all_) add(finding);
    rates.insert(rates.end(), others.rates.begin(), others.rates.end());
  }

  std::size_t count(Verdict verdict) const;

  // Adds the findings that another rank wrote with to_json(), marking each as applying to `node`.
  void merge(const std::string& json, const std::string& node);
  std::string to_json() const;
  // Returns the findings as lines for a person to read. `nodes` is the number of nodes in the run.
  // A finding lists the nodes to which it applies only if it does not apply to all of them.
  std::string to_text(std::size_t nodes) const;

  // The measured rates, in the order of ranks and then of rails. merge() does not read them.
  std::vector<NicRates> rates;

 private:
  std::vector<Finding> all_;
};

}  // namespace weft::tool::doctor
