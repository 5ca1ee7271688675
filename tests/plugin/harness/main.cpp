// The entry point of the tests that load the plugin as NCCL does. Before any test runs it tries to
// enter a new network namespace, so that tests do not use the machine's own interfaces.
#include <gtest/gtest.h>

#include "plugin/harness/network.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  weft::test::Network::prepare();
  return RUN_ALL_TESTS();
}
