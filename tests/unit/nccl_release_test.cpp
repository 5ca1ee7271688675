// Tests Weft's assumptions about each release of NCCL, which were read from NCCL's proxy.cc and
// init.cc.
#include "plugin/nccl_release.h"

#include <gtest/gtest.h>

namespace weft::plugin {
namespace {

TEST(NcclRelease, IsIdentifiedByItsAbiVersionAndItsVersionNumber) {
  using enum OnTransferError;
  const struct {
    int abi_version, version;
    OnTransferError on_transfer_error;
    bool uses_finalized_contexts;
  } releases[] = {{6, 0, reports, false},
                  {6, 21701, reports, false},
                  {6, 21805, discards, false},
                  {7, 21904, reports_and_retries, false},
                  {8, 0, reports_and_retries, false},
                  {9, 22501, reports_and_retries, false},
                  {10, 0, discards, false},
                  {11, 0, reports, true},
                  {11, 22803, reports, true},
                  {11, 22807, reports, false},
                  {12, 0, reports, false}};
  for (const auto& expected : releases) {
    SCOPED_TRACE(testing::Message() << "v" << expected.abi_version << " " << expected.version);
    const NcclRelease release = NcclRelease::of(expected.abi_version, expected.version);
    EXPECT_EQ(release.on_transfer_error, expected.on_transfer_error);
    EXPECT_EQ(release.uses_finalized_contexts, expected.uses_finalized_contexts);
  }
}

TEST(NcclRelease, OnlyNccl2283FusesDevicesForEveryCommunicator) {
  EXPECT_TRUE(NcclRelease::of(11, 22803).fuses_for_every_communicator);
  for (const int version : {0, 22807, 22907})
    EXPECT_FALSE(NcclRelease::of(11, version).fuses_for_every_communicator) << version;
}

TEST(NcclRelease, NvlsIsFaultyOnEfaFromItsArrivalUntil2185) {
  for (const int version : {0, 21605, 21701, 21803, 21805})
    EXPECT_EQ(NcclRelease::of(6, version).has_faulty_nvls_on_efa,
              version == 21701 || version == 21803);
}

}  // namespace
}  // namespace weft::plugin
