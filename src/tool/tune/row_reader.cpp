// Recognises the pieces of a row by their form, and never by their position.
#include "tool/tune/row_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/format.h"

namespace weft::tool::tune {
namespace {

constexpr std::array<std::string_view, 12> kTypes{"int8",   "uint8",    "int32",  "uint32",
                                                  "int64",  "uint64",   "half",   "float",
                                                  "double", "bfloat16", "f8e4m3", "f8e5m2"};
constexpr std::array<std::string_view, 6> kOperators{"sum", "prod", "max", "min", "avg", "mulsum"};

}  // namespace

std::optional<RowStart> find_row_start(Words words) {
  for (; words.size() >= 3; words = words.subspan(1)) {
    if (!number<std::uint64_t>(words[1])) continue;
    const std::string_view type = which_of(kTypes, words[2]);
    if (type.empty()) continue;
    // Anything up to the word's last : or ] is a launcher's prefix, and is skipped. A size of
    // twelve digits fills its column, so no space separates it from such a prefix.
    if (const auto bytes = number<std::uint64_t>(words[0].substr(words[0].find_last_of(":]") + 1)))
      return RowStart{*bytes, type, words.subspan(3)};
  }
  return {};
}

RowReader::RowReader(Words header)
    : has_root_(has(header, "root")), counts_wrong_(has(header, "#wrong")) {
  const auto bandwidth = std::ranges::find(header, "algbw");
  const auto next = std::find(bandwidth + 1, header.end(), "algbw");
  if (next != header.end()) width_ = std::max(width_, static_cast<std::size_t>(next - bandwidth));
}

void RowReader::read(Words words, std::size_t line, Record& run) {
  if (const auto start = find_row_start(words)) words = begin_row(*start, line, run);
  while (awaited_ > 0 && words.size() >= 4) {
    const bool found = read_result(words, run);
    words = words.subspan(found ? std::min(width_, words.size()) : 1);
  }
}

void RowReader::end_row(Record& run) {
  if (std::exchange(awaited_, 0) > 0 && run.damage.empty()) {
    run.damage = formatted("the row at line {} is damaged", line_);
  }
}

Words RowReader::begin_row(const RowStart& start, std::size_t line, Record& run) {
  end_row(run);
  bytes_ = start.bytes;
  line_ = line;
  awaited_ = 2;
  Words rest = start.rest;
  std::string operand(start.type);
  if (!rest.empty() && !number<double>(rest[0])) {
    const std::string_view operation = which_of(kOperators, rest[0]);
    if (!operation.empty()) operand.append(" ").append(operation);
    rest = rest.subspan(1);
  }
  run.operands.insert(operand);
  return rest.subspan(has_root_ && !rest.empty() && number<int>(rest[0]) ? 1 : 0);
}

bool RowReader::read_result(Words words, Record& run) {
  const auto time = number<double>(words[0]), bandwidth = number<double>(words[1]);
  if (!time || !bandwidth || !number<double>(words[2])) return false;
  if (!std::isfinite(*time) || *time <= 0) return false;
  // Three numbers count as a result only if the bandwidth agrees with the row's size and the
  // time, so that stray numbers in other output are not taken for one. The tolerance is wide
  // because nccl-tests prints as few as two digits.
  const double expected = static_cast<double>(bytes_) / *time / 1e3;
  if (!(std::abs(*bandwidth - expected) <= 0.01 + 0.06 * expected)) return false;
  // The fourth word of a result counts wrong values only if the heading has a #wrong column.
  // Older versions of nccl-tests print a rounding error there, and for them only the run's line
  // "Out of bounds values" says whether the values were right.
  if (counts_wrong_ && words[3][0] >= '1' && words[3][0] <= '9') run.wrong = true;
  run.add_time(bytes_, *time);
  --awaited_;
  return true;
}

}  // namespace weft::tool::tune
