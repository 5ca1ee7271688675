// Drives the plugin through NCCL's net ABI for `weft doctor`, and turns its warnings into errors.
#include "tool/doctor/probe.h"

#include <cstdarg>
#include <mutex>
#include <thread>

#include "common/format.h"
#include "tool/bench/pattern.h"

namespace weft::tool::doctor {
namespace {

constexpr std::size_t kMessage = 1 << 20;
constexpr std::uint64_t kSeed = 1;

// The mutex guards the plugin's most recent warning, which any of the plugin's threads may write.
std::mutex mutex;
std::string latest_warning;

[[gnu::format(printf, 5, 6)]] void keep_warning(abi::LogLevel level, unsigned long /*flags*/,
                                                const char* /*file*/, int /*line*/,
                                                const char* format, ...) {
  if (level != abi::LogLevel::warn) return;
  std::array<char, 2048> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  const std::scoped_lock lock(mutex);
  latest_warning = text.data();
}

// If `result` is a failure, throws the plugin's most recent warning, which explains it.
void require(abi::Result result) {
  if (result == abi::Result::success) return;
  const std::scoped_lock lock(mutex);
  // Two parts of the warning are dropped: its first word, which is the plugin's name, and any
  // closing sentence about NCCL's use of another network, which does not apply to the doctor.
  const std::size_t start = latest_warning.find(' ') + 1;
  throw std::runtime_error(
      latest_warning.substr(start, latest_warning.find(". NCCL will use") - start));
}

}  // namespace

Probe::Probe(const std::string& library, const std::string& rail)
    : plugin_(loader::Plugin::load(library)) {
  if (!rail.empty()) setenv("WEFT_RAILS", rail.c_str(), 1);
  for (const char* name : {"WEFT_STRICT", "WEFT_EXIT_ON_ERROR"}) setenv(name, "no", 1);
  setenv("WEFT_EVENTS_DIR", "none", 1);
  setenv("WEFT_BACKSTOP", "yes", 1);
  // The doctor compares the nodes' tuning itself, and a difference must not hide their network.
  setenv("WEFT_TUNING_CHECK", "no", 1);
  // The plugin repeats a failed init's warning on standard error unless NCCL's debug variables show
  // that NCCL would print it. The doctor reports the failure itself, so it sets them to say so.
  setenv("NCCL_DEBUG", "WARN", 1);
  for (const char* name : {"NCCL_DEBUG_FILE", "NCCL_DEBUG_SUBSYS"}) unsetenv(name);
  require(plugin_->init(context_, keep_warning));
}

Probe::~Probe() {
  for (const auto& end : ends_) {
    if (end->memory) plugin_->dereg_mr(end->comm, end->memory);
  }
  // finalize also closes the comms and listeners that are still open.
  plugin_->finalize(context_);
}

loader::Handle Probe::listen() {
  loader::Handle handle{};
  require(plugin_->listen(context_, 0, handle, listener_));
  return handle;
}

// Makes the next plugin call that connects `end` or registers its buffer, and returns true once
// both are done. `end` connects to the listener whose handle is `next`, or accepts if `next` is
// null.
bool Probe::open(End& end, loader::Handle* next) {
  if (!end.comm) {
    require(next ? plugin_->connect(context_, 0, *next, end.comm)
                 : plugin_->accept(listener_, end.comm));
  } else if (!end.memory) {
    require(plugin_->reg_mr(end.comm, end.buffer.bytes(), abi::kPtrHost, end.memory));
  }
  return end.memory != nullptr;
}

loader::Request* Probe::post_send(End& end, std::size_t bytes) {
  loader::Request* request = nullptr;
  require(plugin_->isend(end.comm, end.buffer.bytes().first(bytes), 0, end.memory, request));
  return request;
}

loader::Request* Probe::post_receive(End& end) {
  loader::Request* request = nullptr;
  const loader::ReceiveBuffer room{end.buffer.bytes(), 0, end.memory};
  require(plugin_->irecv(end.comm, {&room, 1}, request));
  return request;
}

std::optional<std::size_t> Probe::completed(loader::Request* request) {
  int done = 0, size = 0;
  require(plugin_->test(request, done, &size));
  if (done == 0) return std::nullopt;
  return size;
}

// Makes the next plugin call for the one message of `end`, and returns true once that is complete.
// `end` sends to the listener whose handle is `next`, or receives if `next` is null.
bool Probe::advance(End& end, loader::Handle* next) {
  if (!open(end, next)) return false;
  if (!end.request) {
    end.request = next ? post_send(end, kMessage) : post_receive(end);
  } else if (!end.done) {
    end.done = completed(end.request).has_value();
  }
  return end.done;
}

void Probe::send_and_receive(loader::Handle next, std::chrono::seconds timeout) {
  End& out = add_end(kMessage);
  End& in = add_end(kMessage);
  bench::fill_pattern(out.buffer.bytes(), kSeed);
  bench::fill_inverted_pattern(in.buffer.bytes(), kSeed);
  std::optional<std::string> out_failure, in_failure;
  const auto ended = [&](End& end, loader::Handle* to, std::optional<std::string>& failure) {
    try {
      return failure || advance(end, to);
    } catch (const std::runtime_error& error) {
      failure = error.what();
      return true;
    }
  };
  for (const auto give_up = std::chrono::steady_clock::now() + timeout;
       std::chrono::steady_clock::now() < give_up; std::this_thread::yield()) {
    const bool sent = ended(out, &next, out_failure);
    if (ended(in, nullptr, in_failure) && sent) break;
  }
  if (!in.done)
    throw std::runtime_error(in_failure.value_or(
        out_failure.value_or(formatted("nothing arrived within {} s", timeout.count()))));
  if (const std::uint64_t wrong = bench::count_wrong_bytes(in.buffer.bytes(), kSeed))
    throw std::runtime_error(formatted("{} bytes arrived wrong", wrong));
}

}  // namespace weft::tool::doctor
