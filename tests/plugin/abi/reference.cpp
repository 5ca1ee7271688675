// Parses the table of NCCL's layouts, and describes its C types as strings that can be compared
// with those of Weft's types.
#include "plugin/abi/reference.h"

#include <fstream>
#include <sstream>
#include <stdexcept>

namespace weft::test {
namespace {

template <class Row>
const Row& found(const Row* row, const std::string& key) {
  if (row == nullptr) throw std::runtime_error("the ABI table lacks " + key);
  return *row;
}

}  // namespace

std::string describe_member(std::size_t offset, std::size_t size, const std::string& shape) {
  return shape + ", " + std::to_string(size) + " bytes at " + std::to_string(offset);
}

Reference::Reference(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read the ABI table " + path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream cells(line);
    Row& row = rows_.emplace_back();
    for (std::string* cell :
         {&row.kind, &row.owner, &row.name, &row.type, &row.offset, &row.size, &row.value}) {
      std::getline(cells, *cell, '\t');
    }
  }
}

const Reference::Row* Reference::find(const std::string& kind, std::string Row::* column,
                                      const std::string& key) const {
  for (const Row& row : rows_) {
    if (row.kind == kind && row.*column == key) return &row;
  }
  return nullptr;
}

std::size_t Reference::size_of(const std::string& type) const {
  return std::stoul(found(find("sizeof", &Row::owner, type), type).size);
}

Members Reference::members_of(const std::string& type) const {
  Members members;
  for (const Row& row : rows_) {
    if (row.kind != "member" || row.owner != type) continue;
    members[row.name] =
        describe_member(std::stoul(row.offset), std::stoul(row.size), shape_of(row.type));
  }
  return members;
}

long long Reference::value_of(const std::string& constant) const {
  const Row* row = find("enum", &Row::name, constant);
  return std::stoll(found(row ? row : find("const", &Row::name, constant), constant).value);
}

std::string Reference::type_of_symbol(const std::string& symbol) const {
  return found(find("symbol", &Row::name, symbol), symbol).type;
}

std::string Reference::shape_of(std::string type) const {
  static const std::map<std::string, std::string> plain{{"void", "void"},
                                                        {"char", "char"},
                                                        {"float", "float"},
                                                        {"...", "..."},
                                                        {"bool", "uint8"},
                                                        {"int16_t", "int16"},
                                                        {"uint32_t", "uint32"},
                                                        {"int", "int32"},
                                                        {"int64_t", "int64"},
                                                        {"size_t", "uint64"},
                                                        {"unsigned long", "uint64"},
                                                        {"uint64_t", "uint64"},
                                                        {"ncclNetDeviceType", "int32"}};
  type.erase(0, type.find_first_not_of(' '));
  if (type.starts_with("const ")) return shape_of(type.substr(6));
  if (const auto split = type.find(" (*)("); split != std::string::npos) {
    std::istringstream arguments(type.substr(split + 5, type.size() - split - 6));
    std::string list;
    for (std::string argument; std::getline(arguments, argument, ',');) {
      list += (list.empty() ? "" : ",") + shape_of(argument);
    }
    return shape_of(type.substr(0, split)) + "(" + list + ")";
  }
  if (const auto suffix = type.find_first_of("*["); suffix != std::string::npos) {
    return shape_of(type.substr(0, suffix)) + type.substr(suffix);
  }
  if (plain.contains(type)) return plain.at(type);
  if (type.starts_with("ncclNetDeviceHandle_") || type.starts_with("ncclNetAttr_")) return "opaque";
  if (const Row* alias = find("alias", &Row::owner, type)) return shape_of(alias->type);
  return "sized" + std::to_string(size_of(type));
}

void AgainstNccl::SetUp() {
  const char* path = std::getenv("NCCL_ABI_TABLE");
  if (path == nullptr || *path == '\0') {
    GTEST_SKIP() << "NCCL_ABI_TABLE does not name a table of NCCL's layouts";
  }
  nccl_.emplace(path);
}

}  // namespace weft::test
