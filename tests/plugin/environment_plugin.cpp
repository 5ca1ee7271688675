// An environment plugin for NCCL, which takes each setting X from STUB_X.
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
