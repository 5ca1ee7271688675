// Intercepts the plugin's calls to libfabric, by rewriting its imports and by giving each libfabric
// object a copy of its tables of operations.
#include "plugin/layer/layer.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "plugin/layer/overlaps.h"

namespace weft::test::layer {
namespace {

struct State {
  std::mutex mutex;
  Calls armed;
  int countdown = 0;
  // The return address and the libfabric object of the last call that was one of the `armed` calls.
  // A call that repeats both does not count down, so a loop of polls or posts counts as one call.
  std::pair<const void*, const void*> last;
  std::map<const void*, std::size_t> last_queue_sizes;  // Keyed by domain.
  std::string_view refused;
  std::map<const void*, std::string_view> open;
  std::vector<std::uintptr_t> registered;
  bool swallowing = false;
  // The context of the last write or tagged message that was accepted but kept from the provider.
  void* swallowed = nullptr;
  fi_cq_err_entry error{};
  std::atomic<bool> watching = false;
  Overlaps overlaps;
  Calls locking;
};
// The state is never destroyed, because providers close objects while the process exits.
State& state = *new State;
const link_map* plugin;

// True if the return address `caller` is in the plugin's code, which lies between its load address
// and its dynamic section. The check is needed because a provider's own calls go through the same
// tables of operations.
bool in_plugin(const void* caller) {
  const auto address = reinterpret_cast<std::uintptr_t>(caller);
  return plugin->l_addr <= address && address < reinterpret_cast<std::uintptr_t>(plugin->l_ld);
}

bool refuses(std::string_view call, const void* caller, const void* object = nullptr) {
  if (!in_plugin(caller)) return false;
  const std::scoped_lock lock(state.mutex);
  if (!state.armed.contains(call)) return false;
  const std::pair now(caller, object);
  if (std::exchange(state.last, now) == now || --state.countdown > 0) return false;
  state.armed.clear();
  state.refused = call;
  return true;
}

// True if a domain's previous completion queue had the same size. The plugin opens such a queue to
// probe the NIC before every registration, and refusing each of those would show nothing new.
bool repeats_queue(const void* domain, const fi_cq_attr* attributes, fid_cq** /*queue*/,
                   void* /*context*/) {
  const std::scoped_lock lock(state.mutex);
  return std::exchange(state.last_queue_sizes[domain], attributes->size) == attributes->size;
}

void opened(const void* object, std::string_view call) {
  const std::scoped_lock lock(state.mutex);
  state.open.emplace(object, call);
}

void closed(const void* object) {
  const std::scoped_lock lock(state.mutex);
  state.open.erase(object);
}

bool swallows(void* context) {
  const std::scoped_lock lock(state.mutex);
  if (state.swallowing) state.swallowed = context;
  return state.swallowing;
}

// Records one call for watch_threads, from construction to destruction. The calls that libfabric
// makes within it are left out.
class Watched {
 public:
  Watched(std::string_view call, const void* object) : call_(call) {
    if (!state.watching || current) return;
    current = this;
    {
      const std::scoped_lock lock(state.mutex);
      state.overlaps.enter(call, object);
    }
    // Only the first of a run of equal calls is slowed, because a run can fill a receive queue.
    static thread_local std::string_view previous;
    if (std::exchange(previous, call) != call && on_admin_thread())
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
  Watched(const Watched&) = delete;
  ~Watched() {
    if (current != this) return;
    current = nullptr;
    const std::scoped_lock lock(state.mutex);
    state.overlaps.leave();
    if (locked_ && is_transfer(call_)) state.locking.insert(call_);
  }

  // Replaces libfabric's import of pthread_mutex_lock.
  static int lock_mutex(pthread_mutex_t* mutex) {
    if (current) current->locked_ = true;
    return pthread_mutex_lock(mutex);
  }

 private:
  static bool on_admin_thread() {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    return std::string_view(name.data()) == "weft-admin";
  }

  static inline thread_local Watched* current = nullptr;
  const std::string_view call_;
  bool locked_ = false;
};

void watch_domain(const fi_info* info, fid_domain** domain, void* /*context*/) {
  const std::scoped_lock lock(state.mutex);
  if (state.watching) state.overlaps.add_domain(*domain, *info->domain_attr);
}

// A copy of a libfabric table of operations, with room for operations that are newer than our
// headers, and a pointer to the original.
struct Copy {
  void* operations[40];
  const void* real;
};

template <class Table>
const Table& real(const Table* copy) {
  return *static_cast<const Table*>(reinterpret_cast<const Copy*>(copy)->real);
}

// Points `slot` at a copy of its table. Objects with the same table share one copy, so `edit` is
// called only when the copy is made.
template <class Table, class Edit>
void override_in(Table*& slot, Edit edit) {
  static auto& copies = *new std::map<const Table*, Copy>;
  const std::scoped_lock lock(state.mutex);
  const auto [at, added] = copies.try_emplace(slot);
  auto* copy = reinterpret_cast<Table*>(&at->second);
  if (added) {
    if (slot->size > sizeof Copy::operations) throw std::length_error("libfabric's tables grew");
    std::memcpy(copy, slot, slot->size);
    at->second.real = slot;
    edit(*copy);
  }
  slot = copy;
}

template <std::size_t Size>
struct Name {
  constexpr Name(const char (&name)[Size]) {
    for (std::size_t i = 0; i < Size; ++i) text[i] = name[i];
  }
  constexpr bool is(std::string_view other) const { return other == text; }
  char text[Size]{};
};

template <class Object>
void adopt(Object& object, std::string_view call, const void* parent);

void* context_of(const fi_msg_rma* message, std::uint64_t /*flags*/) { return message->context; }
void* context_of(auto... arguments) {
  return std::get<sizeof...(arguments) - 1>(std::tuple(arguments...));
}

// Hook::run replaces `operation`, in the table that `slot` points to. It fails the call if arm()
// has chosen that call, and otherwise passes it on to the provider.
template <Name call, auto slot, auto operation>
struct Hook;

template <Name call, class Owner, class Table, Table* Owner::* slot, class Result, class Object,
          class... Arguments, Result (*Table::*operation)(Object*, Arguments...)>
struct Hook<call, slot, operation> {
  static Result run(Object* object, Arguments... arguments) {
    const void* caller = __builtin_return_address(0);
    bool repeated = false;
    if constexpr (call.is("cq_open")) repeated = repeats_queue(object, arguments...);
    if (!repeated && refuses(call.text, caller, object)) return -FI_EIO;
    if constexpr (call.is("writedata") || call.is("tsenddata")) {
      if (swallows(context_of(arguments...))) return 0;
    }
    const Table* table = reinterpret_cast<Owner*>(object)->*slot;
    const Watched watched(call.text, object);
    const Result result = (real(table).*operation)(object, arguments...);
    if (result != 0 || !in_plugin(caller)) return result;
    (note(object, arguments), ...);
    if constexpr (call.is("domain")) watch_domain(arguments...);
    return result;
  }

  static void note(const Object* /*domain*/, const fi_mr_attr* attributes) {
    const std::scoped_lock lock(state.mutex);
    state.registered.push_back(reinterpret_cast<std::uintptr_t>(attributes->mr_iov->iov_base));
  }

  template <class Argument>
  static void note([[maybe_unused]] const Object* parent, [[maybe_unused]] Argument argument) {
    if constexpr (requires { (*argument)->fid.fclass; }) adopt(**argument, call.text, parent);
  }
};

// Routes one libfabric operation through Hook::run, so that tests can make it fail. `call` is the
// name that arm() knows it by, `owner` is the type of the libfabric object, and `slot` is that
// type's pointer to the table that holds `operation`. Use this macro inside the function that
// override_in gets, whose parameter must be named `table`.
#define HOOK(call, owner, slot, operation) \
  table.operation = Hook<call, &owner::slot, &std::decay_t<decltype(table)>::operation>::run

void wrap(fid_fabric& fabric) {
  override_in(fabric.ops, [](fi_ops_fabric& table) {
    HOOK("domain", fid_fabric, ops, domain);
    HOOK("eq_open", fid_fabric, ops, eq_open);
  });
}

void wrap(fid_domain& domain) {
  override_in(domain.ops, [](fi_ops_domain& table) {
    HOOK("av_open", fid_domain, ops, av_open);
    HOOK("cq_open", fid_domain, ops, cq_open);
    HOOK("cntr_open", fid_domain, ops, cntr_open);
    HOOK("endpoint", fid_domain, ops, endpoint);
  });
  override_in(domain.mr, [](fi_ops_mr& table) { HOOK("mr_regattr", fid_domain, mr, regattr); });
}

void wrap(fid_av& vector) {
  override_in(vector.ops, [](fi_ops_av& table) {
    HOOK("av_insert", fid_av, ops, insert);
    HOOK("av_remove", fid_av, ops, remove);
  });
}

ssize_t read_queue(fid_cq* queue, void* entries, std::size_t count) {
  if (refuses("cq_read", __builtin_return_address(0), queue)) return -FI_EIO;
  if (const std::scoped_lock lock(state.mutex); state.error.err != 0) return -FI_EAVAIL;
  const Watched watched("cq_read", queue);
  return real(queue->ops).read(queue, entries, count);
}

ssize_t read_error(fid_cq* queue, fi_cq_err_entry* entry, std::uint64_t flags) {
  if (const std::scoped_lock lock(state.mutex); state.error.err != 0) {
    *entry = std::exchange(state.error, {});
    return 1;
  }
  const Watched watched("cq_readerr", queue);
  return real(queue->ops).readerr(queue, entry, flags);
}

void wrap(fid_cq& queue) {
  override_in(queue.ops, [](fi_ops_cq& table) {
    table.read = read_queue;
    table.readerr = read_error;
    table.strerror = [](fid_cq*, int, const void*, char*, std::size_t) { return kProviderText; };
  });
}

void wrap(fid_ep& endpoint) {
  override_in(endpoint.ops, [](fi_ops_ep& table) { HOOK("setopt", fid_ep, ops, setopt); });
  override_in(endpoint.cm, [](fi_ops_cm& table) { HOOK("getname", fid_ep, cm, getname); });
  override_in(endpoint.msg, [](fi_ops_msg& table) {
    HOOK("recv", fid_ep, msg, recv);
    HOOK("senddata", fid_ep, msg, senddata);
    HOOK("senddata", fid_ep, msg, sendmsg);
  });
  if (endpoint.rma) {
    override_in(endpoint.rma, [](fi_ops_rma& table) {
      HOOK("read", fid_ep, rma, read);
      HOOK("write", fid_ep, rma, write);
      HOOK("writedata", fid_ep, rma, writedata);
      HOOK("writedata", fid_ep, rma, writemsg);
    });
  }
  if (endpoint.tagged) {
    override_in(endpoint.tagged,
                [](fi_ops_tagged& table) { HOOK("tsenddata", fid_ep, tagged, senddata); });
  }
}

int close_object(fid* object) {
  // The object is removed from the list of open objects before it is closed, because once it is
  // closed another thread may open a new object at the same address.
  closed(object);
  const Watched watched("close", object);
  const int result = real(object->ops).close(object);
  if (result != 0) opened(object, "refused-close");
  return result;
}

int bind_object(fid* object, fid* target, std::uint64_t flags) {
  const char* call = target->fclass == FI_CLASS_AV ? "ep_bind(av)" : "ep_bind";
  if (refuses(call, __builtin_return_address(0), object)) return -FI_EIO;
  if (const std::scoped_lock lock(state.mutex); state.watching) state.overlaps.bind(object, target);
  const Watched watched(call, object);
  return real(object->ops).bind(object, target, flags);
}

template <class Object>
void adopt(Object& object, std::string_view call, const void* parent) {
  opened(&object, call);
  if (const std::scoped_lock lock(state.mutex); state.watching) state.overlaps.add(&object, parent);
  override_in(object.fid.ops, [](fi_ops& table) {
    table.close = close_object;
    table.bind = bind_object;
    HOOK("enable", fid, ops, control);
  });
  if constexpr (requires { wrap(object); }) wrap(object);
}

decltype(&fi_getinfo) real_getinfo;
decltype(&fi_dupinfo) real_dupinfo;
decltype(&fi_freeinfo) real_freeinfo;
decltype(&fi_fabric) real_fabric;

int get_info(std::uint32_t api, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** found) {
  if (refuses("getinfo", __builtin_return_address(0))) return -FI_EIO;
  const int result = real_getinfo(api, node, service, flags, hints, found);
  if (result == 0) opened(*found, "getinfo");
  return result;
}

fi_info* dup_info(const fi_info* info) {
  if (refuses("dupinfo", __builtin_return_address(0))) return nullptr;
  fi_info* copy = real_dupinfo(info);
  opened(copy, "dupinfo");
  return copy;
}

void free_info(fi_info* info) {
  closed(info);
  real_freeinfo(info);
}

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) {
  if (refuses("fabric", __builtin_return_address(0), attributes)) return -FI_EIO;
  const int result = real_fabric(attributes, fabric, context);
  if (result == 0) adopt(**fabric, "fabric", nullptr);
  return result;
}

// NOLINTBEGIN(performance-no-int-to-ptr): the loader's records hold addresses as numbers.
std::uintptr_t dynamic_entry(const link_map& library, int tag) {
  const ElfW(Dyn)* entry = library.l_ld;
  while (entry->d_tag != tag && entry->d_tag != DT_NULL) ++entry;
  return entry->d_tag == tag ? entry->d_un.d_ptr : 0;
}

// Points a library's import of `name` at `replacement`, and returns the function that the loader
// had bound. Preloading a library instead would also catch libfabric's calls to itself, and would
// have to guess each symbol's version.
template <class Function>
Function* redirect(std::string_view name, Function* replacement,
                   const link_map& library = *plugin) {
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic_entry(library, DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(dynamic_entry(library, DT_STRTAB));
  for (const auto& [start, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    const auto* links = reinterpret_cast<const ElfW(Rela)*>(dynamic_entry(library, start));
    for (std::size_t i = 0; i < dynamic_entry(library, size) / sizeof *links; ++i) {
      if (names + symbols[ELF64_R_SYM(links[i].r_info)].st_name != name) continue;
      const std::uintptr_t slot = library.l_addr + links[i].r_offset;
      mprotect(reinterpret_cast<void*>(slot - slot % getpagesize()), 1, PROT_READ | PROT_WRITE);
      return std::exchange(*reinterpret_cast<Function**>(slot), replacement);
    }
  }
  throw std::runtime_error(std::string(library.l_name).append(" does not import ").append(name));
}
// NOLINTEND(performance-no-int-to-ptr)

const link_map* find_loaded(const char* library) {
  const link_map* found = nullptr;
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&found)) != 0) {
    throw std::runtime_error(std::string(library) + " is not loaded");
  }
  return found;
}

}  // namespace

void install(const char* library) {
  plugin = find_loaded(library);
  real_getinfo = redirect("fi_getinfo", get_info);
  real_dupinfo = redirect("fi_dupinfo", dup_info);
  real_freeinfo = redirect("fi_freeinfo", free_info);
  real_fabric = redirect("fi_fabric", open_fabric);
}

void arm(const Calls& calls, int nth) {
  const std::scoped_lock lock(state.mutex);
  state.armed = calls;
  state.countdown = nth;
  state.last = {};
  state.last_queue_sizes.clear();
}

std::string_view disarm() {
  const std::scoped_lock lock(state.mutex);
  state.armed.clear();
  return std::exchange(state.refused, {});
}

void swallow_payloads() {
  const std::scoped_lock lock(state.mutex);
  state.swallowing = true;
}

void fail_last_payload(int code, int provider_code) {
  const std::scoped_lock lock(state.mutex);
  if (state.swallowed == nullptr) throw std::logic_error("no payload has been posted");
  state.error = {.op_context = state.swallowed, .err = code, .prov_errno = provider_code};
}

void claim_version(unsigned major, unsigned minor) {
  static std::uint32_t version;
  version = FI_VERSION(major, minor);
  redirect("fi_version", +[] { return version; });
}

void watch_threads() {
  state.watching = true;
  redirect("pthread_mutex_lock", Watched::lock_mutex, *find_loaded("libfabric.so.1"));
}

Overlapping take_forbidden_overlaps() {
  const std::scoped_lock lock(state.mutex);
  return state.overlaps.take();
}

Calls transfers_that_locked() {
  const std::scoped_lock lock(state.mutex);
  return state.locking;
}

Objects open_objects() {
  const std::scoped_lock lock(state.mutex);
  Objects calls;
  for (const auto& [object, call] : state.open) calls.insert(call);
  return calls;
}

std::vector<std::uintptr_t> registered_addresses() {
  const std::scoped_lock lock(state.mutex);
  return state.registered;
}

}  // namespace weft::test::layer
