// Compares Weft's result codes with NCCL's, which are the only part of the plugin ABI that NCCL's
// installed header declares.
#include <gtest/gtest.h>

#include "nccl/abi.h"
#include "tool/loader/plugin.h"

// The test needs CUDA's headers as well as nccl.h, because nccl.h includes them.
#if __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>)
#include <nccl.h>

TEST(NcclHeader, AgreesOnResultCodesAndTheirNames) {
  using weft::abi::Result;
  static_assert(sizeof(Result) == sizeof(ncclResult_t));
#define EXPECT_SAME(ours, theirs)                                      \
  EXPECT_EQ(static_cast<int>(Result::ours), static_cast<int>(theirs)); \
  EXPECT_STREQ(weft::loader::name_of(Result::ours), #theirs)
  EXPECT_SAME(success, ncclSuccess);
  EXPECT_SAME(unhandled_cuda_error, ncclUnhandledCudaError);
  EXPECT_SAME(system_error, ncclSystemError);
  EXPECT_SAME(internal_error, ncclInternalError);
  EXPECT_SAME(invalid_argument, ncclInvalidArgument);
  EXPECT_SAME(invalid_usage, ncclInvalidUsage);
  EXPECT_SAME(remote_error, ncclRemoteError);
  EXPECT_SAME(in_progress, ncclInProgress);
}
#else
TEST(NcclHeader, AgreesOnResultCodesAndTheirNames) {
  GTEST_SKIP() << "nccl.h or CUDA's headers were not found: see configure's --with-cuda";
}
#endif
