// Every struct of a plugin ABI is followed by a static_assert of its size, and of a concept named
// StartsLike... that lists its members. A version that only appends members extends the concept of
// the version before it. The numbers were measured from NCCL's own headers, and are the same on
// x86-64 and AArch64.
#pragma once

#include <cstddef>

// For use in a concept over T: whether that member of T has this offset and size, in bytes.
#define WEFT_MEMBER_AT(member, offset, size) \
  (offsetof(T, member) == (offset) && sizeof(T::member) == (size))
