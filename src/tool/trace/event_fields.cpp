// Splits the JSON text of an event into its fields, without copying them.
#include "tool/trace/event_fields.h"

#include "common/format.h"
#include "common/text.h"

namespace weft::tool::trace {
namespace {

bool is_json_space(char character) {
  return character == ' ' || character == '\t' || character == '\n' || character == '\r';
}

// Returns the number of bytes that UTF-8 needs for what the JSON escape \uXXXX with this `code`
// stands for. Each half of a surrogate pair counts for two of the pair's four bytes.
std::size_t utf8_length(unsigned code) {
  if (code < 0x80) return 1;
  return code < 0x800 || (code >= 0xD800 && code < 0xE000) ? 2 : 3;
}

}  // namespace

void EventFields::parse(std::string_view json) {
  fields_.clear();
  schema_ = {};
  rest_ = json;
  read_value({}, 0);
  if (!trim(rest_).empty()) throw DamagedEvent("text after the end of its JSON");
}

void EventFields::read_value(std::string_view name, unsigned depth) {
  constexpr unsigned kDeepest = 16;
  if (depth > kDeepest) throw DamagedEvent("its JSON is nested too deeply");
  if (accept('{')) {
    if (depth == 1 && schema_.empty()) schema_ = name;
    if (accept('}')) return;
    do {
      expect('"');
      const std::string_view member = read_string();
      expect(':');
      read_value(member, depth + 1);
    } while (accept(','));
    expect('}');
  } else if (depth == 0) {
    throw DamagedEvent("its fields are not a JSON object");
  } else if (accept('"')) {
    fields_.push_back({name, read_string(), true});
  } else if (accept('[')) {
    // No field that `weft trace` uses is an array, so the elements are read and given no name.
    if (accept(']')) return;
    do read_value({}, depth + 1);
    while (accept(','));
    expect(']');
  } else {
    std::size_t length = 0;
    for (const char next : rest_) {
      if (next == ',' || next == '}' || next == ']' || is_json_space(next)) break;
      ++length;
    }
    if (length == 0) throw DamagedEvent("a value is missing from its JSON");
    fields_.push_back({name, rest_.substr(0, length), false});
    rest_.remove_prefix(length);
  }
}

std::string_view EventFields::read_string() {
  for (std::size_t end = rest_.find('"'); end != std::string_view::npos;
       end = rest_.find('"', end + 1)) {
    std::size_t backslashes = 0;
    while (backslashes < end && rest_[end - 1 - backslashes] == '\\') ++backslashes;
    if (backslashes % 2 != 0) continue;
    const std::string_view content = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return content;
  }
  throw DamagedEvent("a string in its JSON does not end");
}

bool EventFields::accept(char character) {
  while (!rest_.empty() && is_json_space(rest_.front())) rest_.remove_prefix(1);
  if (rest_.empty() || rest_.front() != character) return false;
  rest_.remove_prefix(1);
  return true;
}

void EventFields::expect(char character) {
  if (!accept(character)) throw DamagedEvent(formatted("{} is missing from its JSON", character));
}

const EventFields::Field* EventFields::find(std::string_view name) const {
  for (const Field& field : fields_) {
    if (field.name == name) return &field;
  }
  return nullptr;
}

std::string_view EventFields::escaped_text(std::string_view name) const {
  const Field* field = find(name);
  if (!field || !field->is_text) throw DamagedEvent(formatted("no text in the field {}", name));
  return field->value;
}

std::string EventFields::text(std::string_view name) const {
  const std::string_view escaped = escaped_text(name);
  std::string result;
  for (std::size_t i = 0; i < escaped.size(); ++i) {
    if (escaped[i] != '\\') {
      result += escaped[i];
    } else if (const char kind = escaped[++i]; kind != 'u') {
      // The escapes that are not of punctuation, such as \n, all stand for control characters.
      result += kind == '"' || kind == '\\' || kind == '/' ? kind : '?';
    } else {
      const std::string_view digits = escaped.substr(i + 1, 4);
      unsigned code = 0;
      if (std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr -
              digits.data() !=
          4)
        throw DamagedEvent(formatted("a bad escape in the field {}", name));
      if (code == 0) break;
      result.append(utf8_length(code), code < 0x80 ? static_cast<char>(code) : '?');
      i += digits.size();
    }
  }
  return printable(result);
}

}  // namespace weft::tool::trace
