// What `weft doctor` has found, and how it is shown.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tool::doctor {

enum class Verdict : std::uint8_t { ok, warning, failure };

struct Finding {
  std::string check;
  Verdict verdict;
  std::string detail, remedy;
  std::vector<std::string> nodes;  // Where it holds. Empty without a launcher.
};

class Findings {
 public:
  void ok(const char* check, std::string detail) { add({check, Verdict::ok, std::move(detail)}); }
  // Without a remedy, the text is one of the plugin's messages, which end with theirs.
  void warn(const char* check, std::string_view text, std::string_view remedy = {});
  void fail(const char* check, std::string_view text, std::string_view remedy = {});
  // One that is already here only gains its nodes.
  void add(Finding finding);
  void append(const Findings& others) {
    for (const Finding& finding : others.all_) add(finding);
  }

  std::size_t count(Verdict verdict) const;

  // The JSON of another rank, which gives its name to each.
  void merge(const std::string& json, const std::string& node);
  std::string to_json() const;
  std::string to_text(std::size_t nodes) const;

 private:
  std::vector<Finding> all_;
};

}  // namespace weft::tool::doctor
