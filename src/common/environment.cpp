// Edits the environment by copying its array and swapping the `environ` pointer.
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

using Entries = std::vector<char*>;  // An array in the form of `environ`, with a null at the end.

// Owns every string and array that has been put into `environ`. Nothing is freed, because another
// thread's getenv may still be reading it. Equal contents are reused, so that starting the plugin
// repeatedly takes no more memory.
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

// Returns a copy of `entries` without the entries that start with `prefix`. A non-null
// `replacement` takes the place of the first such entry, or is appended if there is none.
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

// Sets the variable `name` to `*value`, or unsets it if `value` is null.
void change(const char* name, const std::string* value) {
  static constinit std::mutex mutex;
  const std::scoped_lock lock(mutex);
  static Published& published = *new Published;
  const std::string prefix = std::string(name) + '=';
  char* const assignment = value ? published.keep(prefix + *value) : nullptr;
  // The application's setenv does not take our mutex, and may replace `environ` while we copy it.
  // The edit is then made again on the application's new array.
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
