// A stub of an NCCL environment plugin, which is a library that NCCL asks for its settings. It
// answers from the environment variable whose name has the prefix STUB_, so it reads NCCL_PROTO
// from STUB_NCCL_PROTO.
#include <cstdlib>
#include <string>

namespace {

struct EnvironmentPlugin {
  const char* name;
  int (*init)();
  int (*finalize)();
  const char* (*get)(const char* name);
};

const char* setting_of(const char* name) {
  return std::getenv((std::string("STUB_") + name).c_str());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

EnvironmentPlugin ncclEnvPlugin_v1{"stub", nullptr, nullptr, setting_of};
}
#pragma GCC visibility pop
