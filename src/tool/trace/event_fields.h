// Reads the fields of one event from the JSON text that Nsight Systems exports for it.
#pragma once

#include <charconv>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tool::trace {

// Thrown when an event's text is not a JSON object, or lacks a field that the event must have.
struct DamagedEvent : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The fields of one event, as views into its JSON text. A report has millions of events, and a
// general JSON library would spend most of the command's time building a tree for each.
class EventFields {
 public:
  // Replaces the fields with those of `json`, which must outlive their use. The members of nested
  // objects count as fields of the event.
  void parse(std::string_view json);

  // Returns the name of the first nested object, which in Weft's events is that of the schema.
  std::string_view schema() const { return schema_; }
  bool has(std::string_view name) const { return find(name) != nullptr; }

  // Returns a text field as it is in the JSON, with its escapes and without its quotes.
  std::string_view escaped_text(std::string_view name) const;
  // Returns a text field in printable ASCII. The text ends at its first NUL, because Nsight Systems
  // exports the zeros that pad the field.
  std::string text(std::string_view name) const;

  // Returns nothing if the field is absent, or is not a whole number that fits in `Number`.
  template <class Number>
  std::optional<Number> optional_number(std::string_view name) const {
    const Field* field = find(name);
    if (!field || field->is_text) return {};
    Number number{};
    const std::string_view digits = field->value;
    const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (result.ec != std::errc() || result.ptr != digits.data() + digits.size()) return {};
    return number;
  }
  template <class Number>
  Number number(std::string_view name) const {
    if (const auto found = optional_number<Number>(name)) return *found;
    throw DamagedEvent("no valid number in the field " + std::string(name));
  }

 private:
  struct Field {
    std::string_view name, value;
    bool is_text;
  };

  const Field* find(std::string_view name) const;
  // Reads the value at the start of `rest_`, which belongs to the member `name`.
  void read_value(std::string_view name, unsigned depth);
  std::string_view read_string();
  // Skips white space, and then consumes `character` if it comes next.
  bool accept(char character);
  void expect(char character);

  std::vector<Field> fields_;
  std::string_view schema_;
  // The text that parse() has yet to read.
  std::string_view rest_;
};

}  // namespace weft::tool::trace
