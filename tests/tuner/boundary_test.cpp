// Tests the tuner's C interface: that its layout matches NCCL's, and how its calls use the heap.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <new>

#include "nccl/abi_tuner.h"
#include "plugin/abi/reference.h"
#include "plugin/abi/shape.h"
#include "plugin/harness/process.h"

namespace {
std::uint64_t allocated, failing_allocation;
}

// These replacements of operator new and delete count allocations in `allocated`, and make the one
// numbered `failing_allocation` fail. They are left out under a sanitizer, which supplies its own.
#if !WEFT_SANITIZER
void* operator new(std::size_t size) {
  void* memory = ++allocated == failing_allocation ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
#endif

namespace weft::test {

// Weft declares NvlDomains and ModelConstants without defining them, so shape() cannot take their
// sizes. These specialisations give the sizes that NCCL's types have, so that the comparison with
// NCCL's table fails if Weft has init's two arguments of these types in the wrong order.
template <>
std::string shape<abi::NvlDomains>() {
  return "sized12";
}
template <>
std::string shape<abi::ModelConstants>() {
  return "sized1152";
}

namespace {

class TunerAbi : public AgainstNccl {
 protected:
  template <class T>
  void expect_version(int version) {
    Members ours;
#define MEMBER(m)                                                                      \
  if constexpr (requires { &T::m; }) {                                                 \
    ours[#m] = describe_member(offsetof(T, m), sizeof(T::m), shape<decltype(T::m)>()); \
  }
    // clang-format off
    MEMBER(name) MEMBER(init) MEMBER(getCollInfo) MEMBER(destroy) MEMBER(finalize)
    MEMBER(getChunkSize)
#undef MEMBER
    const std::string type = nccl_->type_of_symbol("ncclTunerPlugin_v" + std::to_string(version));
    // clang-format on
    EXPECT_EQ(sizeof(T), nccl_->size_of(type)) << type;
    EXPECT_EQ(ours, nccl_->members_of(type)) << type;
  }

  void expect_value(const char* name, auto ours) {
    EXPECT_EQ(static_cast<long long>(ours), nccl_->value_of(name)) << name;
  }
};

TEST_F(TunerAbi, TablesMatchNccl) {
  expect_version<abi::TunerV2>(2);
  expect_version<abi::TunerV3>(3);
  expect_version<abi::TunerV4>(4);
  expect_version<abi::TunerV5>(5);
  expect_version<abi::TunerV6>(6);
}

TEST_F(TunerAbi, ConstantsMatchNccl) {
  expect_value("NCCL_TUNING", abi::kLogTuning);
  expect_value("ncclFuncBroadcast", abi::Collective::broadcast);
  expect_value("ncclFuncReduce", abi::Collective::reduce);
  expect_value("ncclFuncAllGather", abi::Collective::all_gather);
  expect_value("ncclFuncReduceScatter", abi::Collective::reduce_scatter);
  expect_value("ncclFuncAllReduce", abi::Collective::all_reduce);
  expect_value("NCCL_ALGO_TREE", abi::Algorithm::tree);
  expect_value("NCCL_ALGO_RING", abi::Algorithm::ring);
  expect_value("NCCL_ALGO_COLLNET_DIRECT", abi::Algorithm::collnet_direct);
  expect_value("NCCL_ALGO_COLLNET_CHAIN", abi::Algorithm::collnet_chain);
  expect_value("NCCL_ALGO_NVLS", abi::Algorithm::nvls);
  expect_value("NCCL_ALGO_NVLS_TREE", abi::Algorithm::nvls_tree);
  expect_value("NCCL_ALGO_PAT", abi::Algorithm::pat);
  expect_value("NCCL_PROTO_LL", abi::Protocol::ll);
  expect_value("NCCL_PROTO_LL128", abi::Protocol::ll128);
  expect_value("NCCL_PROTO_SIMPLE", abi::Protocol::simple);
}

class TunerHeap : public testing::Test {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "A sanitizer's operator new cannot be counted";
    library_ = dlopen("./libnccl-tuner-weft.so", RTLD_NOW);
    ASSERT_NE(library_, nullptr) << dlerror();
    std::ofstream(path_) << "allreduce,0,64K,tree,ll,4,-1,-1\n";
    setenv("WEFT_TUNER_FILE", path_.c_str(), 1);
  }
  void TearDown() override { std::filesystem::remove(path_); }

  template <class Table>
  const Table& table(int version) {
    const std::string symbol = "ncclTunerPlugin_v" + std::to_string(version);
    return *static_cast<const Table*>(dlsym(library_, symbol.c_str()));
  }

  void* library_ = nullptr;
  // Each test has its own tuner file, because the library reads a given path only once.
  std::string path_ = testing::TempDir() + std::to_string(getpid()) +
                      testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(TunerHeap, ALookupAllocatesNothing) {
  const auto& v2 = table<abi::TunerV2>(2);
  const auto& v3 = table<abi::TunerV3>(3);
  const std::array later{table<abi::TunerV4>(4).getCollInfo, table<abi::TunerV5>(5).getCollInfo,
                         table<abi::TunerV6>(6).getCollInfo};
  const auto size_chunks = table<abi::TunerV6>(6).getChunkSize;
  void* context = nullptr;
  allocated = 0;
  ASSERT_EQ(v2.init(16, 2, nullptr, &context), abi::Result::success);
  ASSERT_GT(allocated, 0U) << "the library's allocations are not being counted";

  constexpr auto kAllReduce = abi::Collective::all_reduce;
  for (const auto [bytes, expected] : {std::array{1024, 4}, std::array{1 << 20, 0}}) {
    std::array<float, 21> cells{};
    auto** costs = reinterpret_cast<float**>(cells.data());
    int algorithm = -1, protocol = -1;
    std::array<int, 5> channels{};
    allocated = 0;
    v2.getCollInfo(context, kAllReduce, bytes, 0, 0, 1, &algorithm, &protocol, &channels[0]);
    v3.getCollInfo(context, kAllReduce, bytes, 1, costs, 7, 3, &channels[1]);
    for (std::size_t i = 0; i < later.size(); ++i) {
      later[i](context, kAllReduce, bytes, 1, costs, 7, 3, 0, &channels[2 + i]);
    }
    std::size_t chunk = 0;
    size_chunks(context, kAllReduce, bytes, 0, 0, 1, &chunk);
    EXPECT_EQ(allocated, 0U);
    for (const int answer : channels) EXPECT_EQ(answer, expected);
  }
  v2.destroy(context);
}

void discard(abi::LogLevel, unsigned long, const char*, int, const char*, ...) {}

TEST_F(TunerHeap, RunningOutOfMemoryAnywhereInInitReturnsAnError) {
  const auto& v6 = table<abi::TunerV6>(6);
  std::uint64_t failures = 0;
  for (;; ++failures) {
    void* context = &failures;
    allocated = 0;
    failing_allocation = failures + 1;
    const abi::Result result = v6.init(&context, 0, 16, 2, discard, nullptr, nullptr);
    failing_allocation = 0;
    // NCCL calls finalize whether or not init succeeded.
    ASSERT_EQ(v6.finalize(context), abi::Result::success);
    if (result == abi::Result::success) break;
    ASSERT_EQ(result, abi::Result::system_error);
  }
  EXPECT_GT(failures, 10U);
}

}  // namespace
}  // namespace weft::test
