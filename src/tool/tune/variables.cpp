// Finds NCCL_ALGO and its like in a line of a log. Each is found by its name, wherever that stands.
// If the text around the name is of no known form, the variable is in doubt.
#include "tool/tune/variables.h"

#include <algorithm>
#include <cctype>

#include "common/format.h"
#include "common/text.h"

namespace weft::tool::tune {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kQuotes = "\"'\\";

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// Returns whether the word that ends `text` is one of `words`.
bool ends_with_word(std::string_view text, std::initializer_list<std::string_view> words) {
  text = trim(text);
  return std::ranges::count(words, text.substr(text.find_last_of(" \t:") + 1)) > 0;
}

bool has_word(std::string_view text, std::string_view word) {
  for (std::size_t at = 0; (at = text.find(word, at)) != kNone; at += word.size()) {
    const std::size_t end = at + word.size();
    if ((at == 0 || (!is_in_name(text[at - 1]) && text[at - 1] != '-')) && end < text.size() &&
        text[end] == ' ')
      return true;
  }
  return false;
}

// Returns the value with which `text` starts. A comma or a semicolon may be part of a value, or may
// lead to the next assignment in a list, as in Slurm's --export.
std::string value_at(std::string_view text) {
  text = text.substr(0, text.find_first_of(" \t"));
  text = without_leading(text, kQuotes);
  text = text.substr(0, text.find_first_of("\"'\\)}&|"));
  if (const std::size_t equals = text.find('='); equals != kNone)
    text = text.substr(0, text.find_last_of(",;", equals));
  return std::string(text.substr(0, text.find_last_not_of(",;") + 1));
}

// Whether `text` starts with a word that a script prints for a variable which is unset.
bool says_unset(std::string_view text) {
  text = without_leading(text, " \t\"'(<");
  const std::string word = lower_case(text.substr(0, text.find_first_of(" \t\"')>,")));
  return word == "unset" || word == "null" || word == "default" || text.starts_with("None") ||
         text.starts_with("not set");
}

// Reads a variable from the text on each side of its name. Returns nothing for a mere comment.
std::optional<Sighting> sighting_of(std::string_view name, std::string_view before,
                                    std::string_view after) {
  Sighting without_value{.doubt = formatted("the log names {} without its value", name),
                         .changed_unseen = ends_with_word(before, {"for", "foreach", "read"})};
  const std::string_view rest = without_leading(after, kQuotes);
  for (const std::string_view lead :
       {"=", " set by environment to ", " set to ", " = ", " : ", ":"}) {
    if (!rest.starts_with(lead)) continue;
    const std::string_view text = rest.substr(lead.size());
    if (says_unset(text)) return Sighting{};
    if (lead != "=") return trim(text).empty() ? without_value : Sighting{value_at(trim(text))};
    // To a shell, a space after the sign makes the variable empty, and a command or another
    // assignment follows. A program's print may put a space before the value.
    const std::string_view next = split(trim(text), ' ').front();
    const bool may_be_value = text.find_first_of(" \t") == 0 && !next.empty() &&
                              next.find_first_of("=/\\") == kNone && !next.ends_with("_perf");
    return may_be_value ? without_value : Sighting{value_at(text)};
  }
  if (has_word(before, "unset") || has_word(before, "unsetenv") || ends_with_word(before, {"-u"}))
    return before.find('#') == kNone ? std::optional(Sighting{}) : std::nullopt;
  if (ends_with_word(before, {"-genv", "-env", "--genv", "setenv"}))
    return Sighting{value_at(trim(after))};
  return without_value;
}

// Whether the name at `at` stands by itself. A launcher's prefix, as in SINGULARITYENV_NCCL_ALGO,
// does not make it another variable, whereas $NCCL_ALGO only uses its value.
bool is_whole_name(std::string_view line, std::size_t at, std::size_t size) {
  const std::string_view before = line.substr(0, at);
  if (at + size < line.size() && is_in_name(line[at + size])) return false;
  if (before.ends_with('$') || before.ends_with("${")) return false;
  return at == 0 || !is_in_name(before.back()) || before.ends_with("ENV_") ||
         before.ends_with(" -e") || before.ends_with(" -x");
}

}  // namespace

std::string Variables::value(Variable variable) const {
  return (*this)[variable].value_or(Sighting{}).value;
}

std::string Variables::doubt() const {
  for (const auto& sighting : sightings_) {
    if (sighting && !sighting->doubt.empty()) return sighting->doubt;
  }
  return {};
}

void Variables::update(const Variables& later) {
  Variables updated = later;
  updated.fill_from(*this);
  *this = updated;
}

void Variables::fill_from(const Variables& earlier) {
  for (std::size_t index = 0; index < sightings_.size(); ++index) {
    auto& own = sightings_[index];
    const auto& other = earlier.sightings_[index];
    if (!own || (!own->doubt.empty() && other && other->doubt.empty())) own = other;
  }
}

Variables variables_in(std::string_view line) {
  Variables found;
  // A script may print its own option for a variable in lower case.
  const std::string lowered = lower_case(line);
  for (const Variable variable : kVariables) {
    const std::string_view name = name_of(variable);
    const std::string wanted = lower_case(name);
    for (std::size_t at = 0; (at = lowered.find(wanted, at)) != kNone; at += name.size()) {
      if (!is_whole_name(line, at, name.size())) continue;
      Variables one;
      // Only the nearest text can belong to the name, and a long line may hold the name often.
      constexpr std::size_t kReach = 1000;
      const std::size_t start = at - std::min(at, kReach);
      std::string_view before = line.substr(start, at - start);
      before.remove_prefix(before.find_last_of(";&") + 1);
      one[variable] = sighting_of(name, before, line.substr(at + name.size(), kReach));
      found.update(one);
    }
  }
  return found;
}

Export export_in(std::string_view line) {
  const auto has_any = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](auto word) { return has_word(line, word); });
  };
  if (trim(line).ends_with("set -a") || line.find("set -o allexport") != kNone) return Export::all;
  if (has_any({"export", "declare -x", "setenv"})) return Export::these;
  // What a subshell unsets is still set after it.
  return has_any({"unset", "unsetenv"}) && line.find("(unset") == kNone ? Export::not_these
                                                                        : Export::none;
}

bool shows_a_tuner(std::string_view message) {
  if (message.find("uner") == kNone && message.find("TUNER") == kNone) return false;
  for (const std::string_view sign :
       {"TUNER/Plugin: Using ", "TUNER/Plugin: Plugin name set", "Using tuner plugin",
        "Opened tuner", "Closing tuner", "loaded external tuner", "TUNER/Weft ", "Tuner is chosen",
        "Tuner choosing"}) {
    for (std::size_t at = 0; (at = message.find(sign, at)) != kNone; at += sign.size()) {
      if (!message.substr(at + sign.size()).starts_with("internal")) return true;
    }
  }
  return false;
}

}  // namespace weft::tool::tune
