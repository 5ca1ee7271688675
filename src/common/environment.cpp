#include "common/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {
namespace {

using Entries = std::vector<char*>;  // As `environ` points to them, with a null at the end.

// All that has ever been published. Nothing is freed, since a reader never says when it is done.
// Equal contents are used again, so that starting the plugin over and over takes no more memory.
class Published {
 public:
  char* keep(const std::string& assignment) {
    return const_cast<char*>(assignments_.insert(assignment).first->c_str());
  }
  char** keep(const Entries& entries) {
    const auto same = std::ranges::find(arrays_, entries);
    return (same == arrays_.end() ? arrays_.emplace_back(entries) : *same).data();
  }

 private:
  std::set<std::string> assignments_;
  std::list<Entries> arrays_;
};

// The first entry that starts with `prefix` becomes `replacement`, unless that is null, and the
// others that do are dropped.
Entries edited(char** entries, std::string_view prefix, char* replacement) {
  Entries result;
  for (; entries && *entries; ++entries) {
    if (!std::string_view(*entries).starts_with(prefix)) {
      result.push_back(*entries);
    } else if (replacement) {
      result.push_back(std::exchange(replacement, nullptr));
    }
  }
  if (replacement) result.push_back(replacement);
  result.push_back(nullptr);
  return result;
}

void change(const char* name, const std::string* value) {
  static constinit std::mutex mutex;
  const std::scoped_lock lock(mutex);
  static Published& published = *new Published;
  const std::string prefix = std::string(name) + '=';
  char* const assignment = value ? published.keep(prefix + *value) : nullptr;
  // The application's setenv does not take our mutex, and may replace the array meanwhile.
  char** before = __atomic_load_n(&environ, __ATOMIC_ACQUIRE);
  while (!__atomic_compare_exchange_n(&environ, &before,
                                      published.keep(edited(before, prefix, assignment)), false,
                                      __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
  }
}

}  // namespace

void set_environment(const char* name, const std::string& value) { change(name, &value); }

void unset_environment(const char* name) {
  if (std::getenv(name)) change(name, nullptr);
}

}  // namespace weft
