// Turns a job's findings into one sentence, with its remedy and the evidence for it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/finding.h"

namespace weft::diagnosis {

struct Verdict {
  // The sentence, marked as a suspicion unless it is certain.
  std::string text() const {
    return certain || suspects.empty() ? sentence : "probably " + sentence;
  }

  const char* cause;  // One of the names that docs/why.md lists, such as "absent_rank".
  bool certain;
  std::string sentence;
  const char* remedy;
  // The processes that the sentence blames. It is empty if the evidence has run out.
  std::vector<ProcessName> suspects;
  bool is_failure = false;              // True if the cause is one that makes connections fail.
  std::vector<std::string> evidence{};  // A line for each finding.
};

// Gives nothing if there are no findings.
std::optional<Verdict> judge(const Findings& findings);

}  // namespace weft::diagnosis
