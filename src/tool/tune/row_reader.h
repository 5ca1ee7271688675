// Reads the rows of one run's table of results. nccl-tests prints a row in three pieces, between
// which NCCL may log: the size and type, the out-of-place results, and the in-place results.
#pragma once

#include <cstdint>
#include <optional>

#include "tool/tune/runs.h"
#include "tool/tune/words.h"

namespace weft::tool::tune {

// The first piece of a row.
struct RowStart {
  std::uint64_t bytes;
  std::string_view type;
  Words rest;  // The words after the type.
};

// Finds a size, a count and a type among `words`.
std::optional<RowStart> find_row_start(Words words);

class RowReader {
 public:
  // Reads a table that lacks its header as having the columns of today's nccl-tests.
  RowReader() = default;
  explicit RowReader(Words header);

  void read(Words words, std::size_t line, Record& run);
  // Marks `run` as damaged if the current row still lacks a result.
  void end_row(Record& run);

  std::uint64_t latest_size() const { return bytes_; }

 private:
  // Begins a new row, and returns the words that follow its first piece.
  Words begin_row(const RowStart& start, std::size_t line, Record& run);
  // Records one result, and returns true, if `words` begins with a time and two bandwidths.
  bool read_result(Words words, Record& run);

  bool has_root_ = true, counts_wrong_ = true;
  // The number of columns that a row has for its out-of-place result, and again for its in-place
  // result.
  std::size_t width_ = 4;
  std::uint64_t bytes_ = 0;
  std::size_t line_ = 0;
  // The number of results that the current row still lacks: 2, 1 or 0.
  int awaited_ = 0;
};

}  // namespace weft::tool::tune
