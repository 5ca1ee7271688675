// Describes a C++ type as a string, called its shape. The shape keeps only what affects the ABI,
// which is widths, signedness, indirection and arguments. For example, const int* is "int32*".
#pragma once

#include <string>
#include <type_traits>

#include "nccl/abi.h"

namespace weft::test {

template <class T>
std::string shape();

template <class... Arguments>
std::string list_shapes() {
  std::string list;
  ((list += (list.empty() ? "" : ",") + shape<Arguments>()), ...);
  return list;
}

template <class R, class... Arguments>
std::string function_shape(R (*)(Arguments...)) {
  return shape<R>() + "(" + list_shapes<Arguments...>() + ")";
}

template <class R, class... Arguments>
std::string function_shape(R (*)(Arguments..., ...)) {
  return shape<R>() + "(" + list_shapes<Arguments...>() + ",...)";
}

template <class Qualified>
std::string shape() {
  using T = std::remove_cv_t<Qualified>;
  if constexpr (std::is_void_v<T>) {
    return "void";
  } else if constexpr (std::is_same_v<T, char>) {
    return "char";
  } else if constexpr (std::is_same_v<T, float>) {
    return "float";
  } else if constexpr (std::is_same_v<T, abi::DeviceHandle> || std::is_same_v<T, abi::NetAttr>) {
    return "opaque";
  } else if constexpr (std::is_function_v<std::remove_pointer_t<T>>) {
    return function_shape(T{});
  } else if constexpr (std::is_pointer_v<T>) {
    return shape<std::remove_pointer_t<T>>() + "*";
  } else if constexpr (std::is_array_v<T>) {
    return shape<std::remove_extent_t<T>>() + "[" + std::to_string(std::extent_v<T>) + "]";
  } else if constexpr (std::is_integral_v<T>) {
    return (std::is_signed_v<T> ? "int" : "uint") + std::to_string(8 * sizeof(T));
  } else {
    return "sized" + std::to_string(sizeof(T));  // A struct or an enum is known only by its size.
  }
}

}  // namespace weft::test
