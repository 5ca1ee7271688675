// The entry point of the black-box tests, which leaves the host's network before any test runs.
#include <gtest/gtest.h>

#include "plugin/harness/network.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  weft::test::Network::prepare();
  return RUN_ALL_TESTS();
}
