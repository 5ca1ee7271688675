// Checks at compile time that our declarations of NCCL's structs have NCCL's layout.
//
// Every struct of a plugin ABI is followed by a static_assert of its size, and of a concept named
// StartsLike... that lists its members. A version that only appends members extends the concept of
// the version before it. The numbers were measured from NCCL's own headers, and are the same on
// x86-64 and AArch64.
#pragma once

#include <cstddef>

// True if T::member has this offset and this size, in bytes. Use it inside a concept whose
// parameter is named T.
#define WEFT_MEMBER_AT(member, offset, size) \
  (offsetof(T, member) == (offset) && sizeof(T::member) == (size))
