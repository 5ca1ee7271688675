// Records events as NVTX ranges and marks, each with a colour and a timeline row.
#include "tracing_impl/backends/nvtx.h"

#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <cstdio>
#include <functional>

#include "common/thread_id.h"
#include "tracing_impl/nvtx_payloads.h"

namespace weft::trace {
namespace {

constexpr std::size_t kKinds = std::variant_size_v<Event>;

// What has been registered with NVTX. It is written only while no endpoint is open, so recording an
// event needs no lock.
struct {
  pid_t process = 0;
  RowGrouping rows{};
  nvtxDomainHandle_t domain = nullptr;
  std::array<nvtxStringHandle_t, kKinds> names{};
  // The schema of each kind of event, or zero if the NVTX headers or the profiling tool lack
  // schemas.
  std::array<std::uint64_t, kKinds> schemas{};
} registered;

constexpr std::uint32_t colour(const Send&) { return 0x4E79A7; }
constexpr std::uint32_t colour(const Recv&) { return 0x59A14F; }
constexpr std::uint32_t colour(const WaitForGrant&) { return 0xF28E2B; }
constexpr std::uint32_t colour(const BackPressure&) { return 0xB07AA1; }
constexpr std::uint32_t colour(const Wire&) { return 0x86BCB6; }
constexpr std::uint32_t colour(const Flush&) { return 0xEDC948; }
constexpr std::uint32_t colour(const Stripe&) { return 0x499894; }
constexpr std::uint32_t colour(const Eager&) { return 0xA0CBE8; }
constexpr std::uint32_t colour(const Connect&) { return 0x9C755F; }
constexpr std::uint32_t colour(const Register&) { return 0xD4A6C8; }
constexpr std::uint32_t colour(const Deregister&) { return 0xD37295; }
constexpr std::uint32_t colour(const Reopen&) { return 0xFF9D9A; }
constexpr std::uint32_t colour(const Arrival&) { return 0x8CD17D; }
constexpr std::uint32_t colour(const Abandon&) { return 0xB6992D; }
constexpr std::uint32_t colour(const Init&) { return 0xF1CE63; }
constexpr std::uint32_t colour(const OpenRail&) { return 0xBAB0AC; }
constexpr std::uint32_t colour(const Accept&) { return 0xD7B5A6; }
constexpr std::uint32_t colour(const Close&) { return 0x79706E; }
constexpr std::uint32_t colour(const Error&) { return 0xE15759; }

// Each timeline row is an NVTX category. kHousekeepingRow holds the events that belong to no rail
// or connection, and kDetailsRow the marks that give an event's fields as JSON. Every other row's
// number is a hash, so that recording an event needs no table of rows and no lock.
constexpr std::uint32_t kHousekeepingRow = 1, kDetailsRow = 2;

std::uint32_t row(unsigned group, std::string_view text, std::uint64_t number) {
  return group << 28 | ((std::hash<std::string_view>()(text) + number) & 0x0FFF'FFFF);
}
bool by_rail() { return registered.rows == RowGrouping::rail; }

std::uint32_t row_of(const End& end, bool phases = false) {
  if (end.connection == 0) return kHousekeepingRow;
  return row(end.sending ? 2 + phases : 4 + phases, end.peer.c_str(),
             by_rail() ? 0 : end.connection);
}
std::uint32_t row_of(const Rail& rail) { return row(1, rail.nic.c_str(), rail.rail); }
std::uint32_t row_of(const Send& send) { return row_of(send.end); }
std::uint32_t row_of(const Recv& recv) { return row_of(recv.end); }
std::uint32_t row_of(const Transfer& phase) { return row_of(phase.end, by_rail()); }
std::uint32_t row_of(const Part& part) { return by_rail() ? row_of(part.on) : row_of(part.of.end); }
std::uint32_t row_of(const Totals& totals) { return row_of(totals.end); }
std::uint32_t row_of(const Failure& failure) { return row_of(failure.end); }
std::uint32_t row_of(const Member&) { return kHousekeepingRow; }
std::uint32_t row_of(const Memory&) { return kHousekeepingRow; }
std::uint32_t row_of(const Endpoints&) { return kHousekeepingRow; }

void name_row(std::uint32_t row, const char* format, auto... values) {
  std::array<char, 160> name;
  std::snprintf(name.data(), name.size(), format, values...);
  nvtxDomainNameCategoryA(registered.domain, row, name.data());
}

// Names the rows of a rail or a connection. This happens at the open_rail, connect or accept event,
// which precedes every other event on those rows. A connect knows only the peer's short name, so a
// sender names its rows again at the events that can be the first with the whole name.
void introduce(const Rail& rail) {
  name_row(row_of(rail), "rail %u: %s", rail.rail, rail.nic.c_str());
}
void introduce(const End& end) {
  const char* direction = end.sending ? "send to" : "recv from";
  if (by_rail()) {
    name_row(row_of(end), "%s %s", direction, end.peer.c_str());
    name_row(row_of(end, true), "%s %s: phases", direction, end.peer.c_str());
  } else {
    name_row(row_of(end), "%s %s, connection %llu", direction, end.peer.c_str(),
             static_cast<unsigned long long>(end.connection));
  }
}

nvtxEventAttributes_t attributes_in(std::uint32_t row) {
  return {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .category = row};
}

// Submits an event for which there is no schema. The event itself carries only its byte count, and
// a mark that follows it gives all the fields as JSON.
template <class Kind>
std::uint64_t submit_with_details(const Kind& event, nvtxEventAttributes_t& attributes, auto call) {
  event.fields([&]<class Value>(std::string_view name, const Value& value) {
    if constexpr (std::is_same_v<Value, std::uint64_t>) {
      if (name != "bytes") return;
      attributes.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
      attributes.payload.ullValue = value;
    }
  });
  const nvtx::Json json(event);
  const std::uint64_t range = call(attributes);
  nvtxEventAttributes_t details = attributes_in(kDetailsRow);
  details.messageType = NVTX_MESSAGE_TYPE_ASCII;
  details.message.ascii = json.c_str();
  nvtxDomainMarkEx(registered.domain, &details);
  return range;
}

std::uint64_t submit(const Event& any, auto call) {
  const auto submit_kind = [&]<class Kind>(const Kind& event) {
    if constexpr (std::is_base_of_v<End, Kind> || std::is_base_of_v<Rail, Kind>) introduce(event);
    if constexpr (std::is_base_of_v<Transfer, Kind>) {
      if (event.end.sending && event.sequence == 0) introduce(event.end);
    } else if constexpr (std::is_base_of_v<Totals, Kind> || std::is_base_of_v<Failure, Kind>) {
      if (event.end.sending) introduce(event.end);
    }
    nvtxEventAttributes_t attributes = attributes_in(row_of(event));
    attributes.colorType = NVTX_COLOR_ARGB;
    attributes.color = 0xFF00'0000 | colour(event);
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = registered.names[any.index()];
    const std::uint64_t schema = registered.schemas[any.index()];
    if (schema == 0) return submit_with_details(event, attributes, call);
    const nvtx::Payload payload(attributes, schema, &event, sizeof event);
    return call(attributes);
  };
  return std::visit(submit_kind, any);
}

template <class... Kinds>
void register_kinds(std::type_identity<std::variant<Kinds...>>) {
  registered.names = {nvtxDomainRegisterStringA(registered.domain, Kinds::name)...};
  registered.schemas = {nvtx::register_schema<Kinds>(registered.domain)...};
}

}  // namespace

void Nvtx::start(RowGrouping rows) noexcept {
  registered.rows = rows;
  // A process registers with NVTX only once, because the plugin is never unmapped and so the
  // handles stay valid when NCCL reloads it. A forked child has another process id, and registers
  // again.
  if (registered.process == getpid()) return;
  registered.process = getpid();
  registered.domain = nvtxDomainCreateA("weft");
  // NVTX gives a null domain unless a profiling tool is attached. nvtxDomainIsEnabled is not used
  // for this test, because it also returns false for an attached tool that merely does not support
  // these headers' schemas.
  on_ = registered.domain != nullptr;
  if (!on_) return;
  register_kinds(std::type_identity<Event>());
  nvtxDomainNameCategoryA(registered.domain, kHousekeepingRow, "memory and endpoints");
  nvtxDomainNameCategoryA(registered.domain, kDetailsRow, "details");
}

void Nvtx::name_this_thread(const char* name) noexcept {
  nvtxNameOsThreadA(this_thread_id(), name);
}

// NOLINTBEGIN(bugprone-exception-escape): an Event is never valueless.
void Nvtx::mark(const Event& event) noexcept {
  submit(event, [](const nvtxEventAttributes_t& attributes) -> std::uint64_t {
    nvtxDomainMarkEx(registered.domain, &attributes);
    return 0;
  });
}

std::uint64_t Nvtx::begin(const Event& event) noexcept {
  return submit(event, [](const nvtxEventAttributes_t& attributes) -> std::uint64_t {
    return nvtxDomainRangeStartEx(registered.domain, &attributes);
  });
}
// NOLINTEND(bugprone-exception-escape)

void Nvtx::end(std::uint64_t range) noexcept { nvtxDomainRangeEnd(registered.domain, range); }

}  // namespace weft::trace
