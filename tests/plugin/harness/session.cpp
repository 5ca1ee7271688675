// Loads and initialises the plugin, and makes connections through it.
#include "plugin/harness/session.h"

#include <dlfcn.h>

#include "plugin/harness/log.h"
#include "plugin/harness/suppressions.h"

namespace weft::test {

void* find_symbol(const std::string& name) {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) throw std::runtime_error("the plugin is not loaded");
  void* symbol = dlsym(library, name.c_str());
  dlclose(library);
  if (symbol == nullptr) throw std::runtime_error("no symbol " + name);
  return symbol;
}

std::uint32_t libfabric_version() {
  return reinterpret_cast<std::uint32_t (*)()>(find_symbol("fi_version"))();
}

Session::Session(int version, std::uint64_t communicator)
    : plugin_(Plugin::load(kLibrary, version)) {
  if (libfabric_version() != (1U << 16 | 17)) stop_excusing_libfabric_leaks();
  EXPECT_OK(plugin_->init_for(communicator, context_, record_log));
}

void Session::finalize() {
  if (std::exchange(finalized_, true)) return;
  EXPECT_OK(plugin_->finalize(context_));
}

std::vector<abi::PropertiesV12> Session::devices() const {
  int count = 0;
  EXPECT_OK(plugin_->devices(count));
  std::vector<abi::PropertiesV12> devices(count);
  for (int i = 0; i < count; ++i) EXPECT_OK(plugin_->properties(i, devices[i]));
  return devices;
}

Listening Session::listen(int device) {
  // The handle is not zeroed, because NCCL does not always clear it. The handles on either side of
  // it show if the plugin writes out of bounds.
  std::array<Handle, 3> guarded;
  for (Handle& handle : guarded) handle.fill(kBlank);
  Listener* listener = nullptr;
  EXPECT_OK(plugin_->listen(context_, device, guarded[1], listener));
  EXPECT_NE(listener, nullptr);
  expect_all(guarded[0], kBlank);
  expect_all(guarded[2], kBlank);
  return {guarded[1], listener};
}

std::optional<Connection> Session::try_connect(Handle& handle, int device) {
  Comm* comm = nullptr;
  EXPECT_OK(plugin_->connect(context_, device, handle, comm));
  if (comm == nullptr) return std::nullopt;
  return Connection(*plugin_, comm, Connection::End::sending);
}

std::optional<Connection> Session::try_accept(Listener* listener) {
  Comm* comm = nullptr;
  EXPECT_OK(plugin_->accept(listener, comm));
  if (comm == nullptr) return std::nullopt;
  EXPECT_OK(plugin_->close_listen(listener));
  return Connection(*plugin_, comm, Connection::End::receiving);
}

namespace {

// Calls `attempt` unless `connection` already holds a connection, and stores the one that it makes,
// if any. Returns true once there is a connection.
template <class Attempt>
bool retry(std::optional<Connection>& connection, Attempt attempt) {
  if (connection) return true;
  if (std::optional<Connection> made = attempt()) connection.emplace(std::move(*made));
  return connection.has_value();
}

}  // namespace

Connection Session::connect(Handle handle, int device) {
  std::optional<Connection> end;
  until("connect ends", [&] { return retry(end, [&] { return try_connect(handle, device); }); });
  return std::move(*end);
}

Connection Session::accept(Listener* listener) {
  std::optional<Connection> end;
  until("accept ends", [&] { return retry(end, [&] { return try_accept(listener); }); });
  return std::move(*end);
}

Result Session::connect_failure(Handle handle) {
  Result result{};
  until("connect fails", [&] {
    Comm* comm = nullptr;
    result = plugin_->connect(context_, 0, handle, comm);
    EXPECT_EQ(comm, nullptr);
    return result != Result::success;
  });
  return result;
}

Connection Session::open(const Channel& peer, bool sending, int device) {
  if (sending) return connect(peer.hear<Handle>(), device);
  const Listening listening = listen(device);
  peer.tell(listening.handle);
  return accept(listening.listener);
}

Ends Session::connect_to_self(int from_device, int to_device) {
  Listening listening = listen(to_device);
  std::optional<Connection> sender, receiver;
  until("both ends are connected", [&] {
    const bool sending = retry(sender, [&] { return try_connect(listening.handle, from_device); });
    return retry(receiver, [&] { return try_accept(listening.listener); }) && sending;
  });
  return {std::move(*sender), std::move(*receiver)};
}

void run_connected(const Job& job, const ConnectedRole& sender, const ConnectedRole& receiver) {
  run_pair(job, [&](Rank& rank) {
    Session session(job.version);
    Connection connection = session.open(rank);
    (connection.sends() ? sender : receiver)(rank, connection);
  });
}

Result init_failure(int version) {
  const auto plugin = Plugin::load(kLibrary, version);
  Context* context = nullptr;
  const Result result = plugin->init(context, record_log);
  EXPECT_NE(result, Result::success);
  EXPECT_EQ(context, nullptr);
  EXPECT_OK(plugin->finalize(nullptr));  // Some releases of NCCL call finalize after a failed init.
  return result;
}

}  // namespace weft::test
