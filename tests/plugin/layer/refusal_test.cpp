// Tests that, whichever call libfabric refuses, the plugin carries on or says why it cannot, and
// leaves nothing open.
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/layer/layer.h"

namespace weft::test {
namespace {

using layer::Calls;

// Takes one communicator from init, through a transfer, to finalize. Like NCCL, it gives up at an
// error.
class Communicator {
 public:
  Communicator(Plugin& plugin, int connecting_device)
      : plugin_(plugin), device_(connecting_device) {}
  Communicator(const Communicator&) = delete;
  ~Communicator() { end(); }

  bool set_up() {
    Handle handle{};
    if (!ok(plugin_.init(context_, record_log))) return false;
    if (!ok(plugin_.listen(context_, 0, handle, listener_))) return false;
    until("both ends are connected, or one has failed", [&] {
      if (!sender_.comm) ok(plugin_.connect(context_, device_, handle, sender_.comm));
      if (!receiver_.comm) ok(plugin_.accept(listener_, receiver_.comm));
      return !errors_.empty() || (sender_.comm && receiver_.comm);
    });
    if (errors_.empty()) return register_buffer(sender_) && register_buffer(receiver_);
    if (!receiver_.comm) ok(plugin_.accept(listener_, receiver_.comm));
    if (receiver_.comm && register_buffer(receiver_)) collect_error(receiver_);
    return false;
  }

  bool transfer() {
    write_payload(sender_.buffer.bytes(), 1);
    until("the message has arrived, or an end has failed", [&] {
      step(receiver_);
      step(sender_);
      return !errors_.empty() || (sender_.done && receiver_.done);
    });
    if (receiver_.done) expect_payload(receiver_.buffer.bytes(), kSize, 1);
    if (errors_.empty()) return true;
    collect_error(receiver_);
    collect_error(sender_);
    return false;
  }

  void end() {
    for (End* one : {&sender_, &receiver_}) {
      EXPECT_OK(plugin_.dereg_mr(one->comm, std::exchange(one->memory, nullptr)));
    }
    EXPECT_OK(plugin_.close_send(std::exchange(sender_.comm, nullptr)));
    EXPECT_OK(plugin_.close_recv(std::exchange(receiver_.comm, nullptr)));
    EXPECT_OK(plugin_.close_listen(std::exchange(listener_, nullptr)));
    EXPECT_OK(plugin_.finalize(std::exchange(context_, nullptr)));
  }

  const std::vector<Result>& errors() const { return errors_; }

 private:
  // This size gives each of the two rails a stripe.
  static constexpr std::size_t kSize = 256 * KiB;

  struct End {
    Buffer buffer{kSize};
    Comm* comm = nullptr;
    Memory* memory = nullptr;
    Request* request = nullptr;
    int done = 0;
    bool failed = false;
  };

  bool ok(Result result) {
    if (result != Result::success) errors_.push_back(result);
    return result == Result::success;
  }

  bool register_buffer(End& end) {
    return ok(plugin_.reg_mr(end.comm, end.buffer.bytes(), abi::kPtrHost, end.memory));
  }

  void step(End& end) {
    if (end.done || end.failed) return;
    const ReceiveBuffer all{end.buffer.bytes(), 0, end.memory};
    end.failed =
        !ok(end.request        ? plugin_.test(end.request, end.done, nullptr)
            : &end == &sender_ ? plugin_.isend(end.comm, all.bytes, 0, end.memory, end.request)
                               : plugin_.irecv(end.comm, {&all, 1}, end.request));
  }

  // Makes one more call on `end`, so that any error that it holds is returned and logged. The first
  // error that the test saw may only have said that the peer failed, while the other end holds the
  // cause.
  void collect_error(End& end) {
    end.request = nullptr;
    end.done = 0;
    step(end);
  }

  Plugin& plugin_;
  const int device_;
  Context* context_ = nullptr;
  Listener* listener_ = nullptr;
  End sender_, receiver_;
  std::vector<Result> errors_;
};

// How many devices each communicator of a Trials uses. With two, the sender is on a different
// device from the receiver. connect then opens endpoints of its own, and each end can fail alone.
enum class DeviceCount { one, two };

// Runs communicators with one libfabric call refused in each, and checks what each one leaves
// behind.
class Trials {
 public:
  Trials(const Rank& rank, DeviceCount devices) : last_device_(devices == DeviceCount::two) {
    const std::string rails = rank.host.device(2);
    setenv("WEFT_RAILS", (devices == DeviceCount::two ? rails + ";" + rails : rails).c_str(), 1);
    // WEFT_FABRIC is set because otherwise, when a call on efa-direct is refused, init falls back
    // to the efa fabric, which is slow to start.
    if (on_efa() && !on_efa_fabric()) setenv("WEFT_FABRIC", "efa-direct", 1);
    stop_keeping_info();
    layer::install(kLibrary);
    // One communicator is run before the descriptors are counted, because the first may open
    // descriptors that the process keeps until it exits.
    run_undisturbed();
    descriptors_ = usage().descriptors;
  }

  // Runs `steps` on a new communicator, and returns the call that was refused meanwhile, if any.
  template <class Steps>
  std::string_view run(Steps steps) {
    Communicator communicator(*plugin_, last_device_);
    steps(communicator);
    communicator.end();
    const std::string_view call = layer::disarm();
    SCOPED_TRACE(call);
    expect_explained(call, communicator.errors());
    expect_nothing_left();
    run_undisturbed();
    expect_nothing_left();
    return call;
  }

  void refuse_in_turn(const Calls& calls) {
    Calls met;
    for (int nth = 1;; ++nth) {
      SCOPED_TRACE(nth);
      const std::string_view call = run([&](Communicator& communicator) {
        layer::arm(calls, nth);
        if (communicator.set_up()) communicator.transfer();
      });
      if (call.empty()) break;
      met.insert(call);
    }
    EXPECT_EQ(met, calls);
  }

 private:
  void run_undisturbed() {
    Communicator communicator(*plugin_, last_device_);
    EXPECT_TRUE(communicator.set_up() && communicator.transfer());
    EXPECT_NE(layer::open_objects(), layer::Objects{}) << "the layer does not see into the plugin";
    communicator.end();
    EXPECT_EQ(take_warnings(), Lines{});
  }

  static void expect_explained(std::string_view call, const std::vector<Result>& errors) {
    const Lines warnings = take_warnings();
    for (const std::string& warning : warnings) EXPECT_PRED2(contains, warning, ". Remedy: ");
    if (errors.empty()) return;
    ASSERT_NE(call, "") << "it failed by itself";
    ASSERT_EQ(warnings.size(), errors.size());
    const char* cause = call == "dupinfo"     ? "out of host memory"
                        : call == "av_insert" ? "address"
                                              : layer::kCode;
    EXPECT_PRED2(contains, testing::PrintToString(warnings), cause);
    for (const Result error : errors) EXPECT_NE(error, Result::internal_error);
    // No system error is required for a refused address or post, because the plugin may blame the
    // peer for those.
    if (call == "av_insert" || call.ends_with("data")) return;
    EXPECT_TRUE(errors.front() == Result::system_error || errors.back() == Result::system_error);
  }

  void expect_nothing_left() const {
    EXPECT_EQ(layer::open_objects(), layer::Objects{});
    EXPECT_EQ(usage().descriptors, descriptors_);
  }

  const std::unique_ptr<Plugin> plugin_ = Plugin::load(kLibrary);
  const int last_device_;
  std::int64_t descriptors_ = 0;
};

// Skips the test on the efa fabric. The function does not return then, because a skip ends a rank's
// process.
void skip_on_the_efa_fabric() {
  const auto resident = Plugin::load(kLibrary);
  if (on_efa_fabric()) GTEST_SKIP() << "not on the efa fabric: it is too slow to start so often";
}

// Labels: needs-quick-start
TEST(RefusedLibfabricCall, OfEachSetUpCallInTurnIsSurvivedOrExplainedAndLeavesNothing) {
  run_alone({.network = {.rails = 2}}, [](Rank& rank) {
    skip_on_the_efa_fabric();
    Trials trials(rank, DeviceCount::one);
    Calls calls{"getinfo", "dupinfo", "fabric",  "domain",    "av_open",    "cq_open", "endpoint",
                "ep_bind", "enable",  "getname", "av_insert", "mr_regattr", "recv"};
    if (on_efa()) calls.insert({"eq_open", "setopt"});
    // The binding of an address vector is not refused on libfabric 1.17's net provider, which
    // crashes on closing an endpoint that has no address vector.
    if (on_efa() || libfabric_version() != (1U << 16 | 17)) calls.insert("ep_bind(av)");
    trials.refuse_in_turn(calls);
  });
}

// Labels: needs-quick-start
TEST(RefusedLibfabricCall, AtEitherEndOfAHandshakeIsSurvivedOrExplainedAndLeavesNothing) {
  run_alone({.network = {.rails = 2}}, [](Rank& rank) {
    skip_on_the_efa_fabric();
    Trials trials(rank, DeviceCount::two);
    trials.refuse_in_turn({"cq_open", "av_insert", "recv"});
  });
}

TEST(RefusedLibfabricCall, OfAPostOrAPollOnOneRailGivesAnErrorOrTheRightBytes) {
  run_alone({.network = {.rails = 2}}, [](Rank& rank) {
    Trials trials(rank, DeviceCount::two);
    for (const char* call :
         {"senddata", on_tagged_protocol() ? "tsenddata" : "writedata", "cq_read"}) {
      const std::string_view met = trials.run([&](Communicator& communicator) {
        ASSERT_TRUE(communicator.set_up());
        layer::arm({call}, 1);
        communicator.transfer();
      });
      EXPECT_EQ(met, call);
    }
  });
}

}  // namespace
}  // namespace weft::test
