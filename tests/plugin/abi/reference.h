// Reads a table of layouts that were measured from NCCL's own headers. The table's tab-separated
// columns are kind, struct, member, ctype, offset, size and value.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft::test {

// Maps the name of each member of a struct to the text that describe_member gives for it, which
// states the member's type, size and offset.
using Members = std::map<std::string, std::string>;
std::string describe_member(std::size_t offset, std::size_t size, const std::string& shape);

// The loaded table. Every query throws std::runtime_error if the table lacks what is asked for.
class Reference {
 public:
  explicit Reference(const std::string& path);

  std::size_t size_of(const std::string& type) const;
  Members members_of(const std::string& type) const;
  long long value_of(const std::string& constant) const;
  std::string type_of_symbol(const std::string& symbol) const;
  // Returns the text that shape<T>() in shape.h gives for the C++ equivalent of this C type, so
  // that NCCL's types and Weft's can be compared as strings.
  std::string shape_of(std::string type) const;

 private:
  struct Row {
    std::string kind, owner, name, type, offset, size, value;
  };
  const Row* find(const std::string& kind, std::string Row::* column, const std::string& key) const;

  std::vector<Row> rows_;
};

// A fixture that loads the table that NCCL_ABI_TABLE names, and skips the test if there is none.
class AgainstNccl : public testing::Test {
 protected:
  void SetUp() override;

  std::optional<Reference> nccl_;
};

}  // namespace weft::test
