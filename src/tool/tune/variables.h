// The variables that steer NCCL's choice in a run, and the many ways in which a log can show them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft::tool::tune {

enum class Variable : std::uint8_t { algorithms, protocols, tuner, tuner_file };
inline constexpr std::array<std::string_view, 4> kVariableNames{
    "NCCL_ALGO", "NCCL_PROTO", "NCCL_TUNER_PLUGIN", "WEFT_TUNER_FILE"};
inline constexpr std::array kVariables{Variable::algorithms, Variable::protocols, Variable::tuner,
                                       Variable::tuner_file};
constexpr std::string_view name_of(Variable variable) {
  return kVariableNames[static_cast<std::size_t>(variable)];
}

// What a log has shown of one variable.
struct Sighting {
  std::string value{};  // Without quotes. It is empty if the variable is unset.
  // Why the value cannot be trusted for a run. It is empty if the value is certain.
  std::string doubt{};
  // True if the variable was given a new value that the log does not show, as by a shell's `for`.
  bool changed_unseen = false;
};

// What is known of each variable in one run.
class Variables {
 public:
  std::optional<Sighting>& operator[](Variable variable) {
    return sightings_[static_cast<std::size_t>(variable)];
  }
  const std::optional<Sighting>& operator[](Variable variable) const {
    return sightings_[static_cast<std::size_t>(variable)];
  }
  // Returns an empty string for a variable that is unset, or that the log has not shown.
  std::string value(Variable variable) const;
  // Returns why some variable's value is in doubt, or an empty string if none is.
  std::string doubt() const;

  // Takes what `later` knows in place of what is known here, but never a doubt for a certainty.
  void update(const Variables& later);
  // Takes what `earlier` knows of each variable of which nothing certain is known here.
  void fill_from(const Variables& earlier);

 private:
  std::array<std::optional<Sighting>, kVariableNames.size()> sightings_;
};

// Returns the variables that a line shows. It understands assignments as shells, launchers, JSON,
// YAML and NCCL's log print them, and `unset`. A variable that is named without a value is in
// doubt.
Variables variables_in(std::string_view line);

// How a line of a shell's input or trace changes which variables later commands inherit.
enum class Export : std::uint8_t { none, these, all, not_these };
Export export_in(std::string_view line);

// Whether a message of NCCL's log shows that a tuner is loaded.
bool shows_a_tuner(std::string_view message);

}  // namespace weft::tool::tune
