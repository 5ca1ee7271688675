// An NVTX tool (an injection library) that appends each NVTX call to the file named by
// $NVTX_RECORD, as a line of JSON.
#define NVTX_NO_IMPL
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>
#if WEFT_NVTX_HAS_SCHEMAS
#include <nvtx3/nvToolsExtPayload.h>
#endif

#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <iomanip>
#include <sstream>
#include <vector>

namespace {

std::atomic<std::uint64_t> ranges;

// Builds one line of JSON, and appends it to the record file when destroyed.
class Line {
 public:
  explicit Line(const char* call) {
    text_ << R"({"call":")" << call << '"';
    add("pid", getpid()).add("tid", gettid());
    add("time", std::chrono::steady_clock::now().time_since_epoch().count());
  }
  ~Line() {
    static const int file = open(std::getenv("NVTX_RECORD"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    text_ << "}\n";
    if (write(file, text_.view().data(), text_.view().size()) < 0) std::abort();
  }
  Line& add(const std::string& name, auto value) {
    text_ << ",\"" << name << "\":";
    if constexpr (std::is_integral_v<decltype(value)>) {
      text_ << +value;
    } else {
      text_ << std::quoted(value);
    }
    return *this;
  }

 private:
  std::ostringstream text_;
};

// Makes an NVTX handle for a domain or a registered string. The handle is the address of a
// permanent copy of the text.
template <class Handle>
Handle keep(const char* text) {
  static std::deque<std::string> texts;
  return reinterpret_cast<Handle>(texts.emplace_back(text).data());
}
const char* text_of(auto handle) { return reinterpret_cast<const char*>(handle); }

#if WEFT_NVTX_HAS_SCHEMAS
struct Schema {
  std::size_t size;
  std::vector<nvtxPayloadSchemaEntry_t> entries;
};
std::vector<Schema> schemas;

std::uint64_t register_schema(nvtxDomainHandle_t, const nvtxPayloadSchemaAttr_t* schema) {
  schemas.push_back(
      {schema->payloadStaticSize, {schema->entries, schema->entries + schema->numEntries}});
  return NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START + schemas.size() - 1;
}

void add_fields(Line& line, const nvtxEventAttributes_t& event) {
  if (event.payloadType != NVTX_PAYLOAD_TYPE_EXT) return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto& data = *reinterpret_cast<const nvtxPayloadData_t*>(event.payload.ullValue);
  const Schema& schema = schemas.at(data.schemaId - NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START);
  if (event.reserved0 != 1 || data.size != schema.size) std::abort();
  for (const nvtxPayloadSchemaEntry_t& entry : schema.entries) {
    const char* at = static_cast<const char*>(data.payload) + entry.offset;
    const std::string name = std::string("field.") + entry.name;
    const auto add = [&](auto value) {
      std::memcpy(&value, at, sizeof value);
      line.add(name, value);
    };
    switch (entry.type) {
      case NVTX_PAYLOAD_ENTRY_TYPE_UINT8:
        add(std::uint8_t());
        break;
      case NVTX_PAYLOAD_ENTRY_TYPE_UINT32:
        add(std::uint32_t());
        break;
      case NVTX_PAYLOAD_ENTRY_TYPE_INT32:
        add(std::int32_t());
        break;
      case NVTX_PAYLOAD_ENTRY_TYPE_UINT64:
        add(std::uint64_t());
        break;
      case NVTX_PAYLOAD_ENTRY_TYPE_INT64:
        add(std::int64_t());
        break;
      case NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF8:
        line.add(name, std::string(at, strnlen(at, entry.arrayOrUnionDetail)));
        break;
      default:
        std::abort();
    }
  }
}
#else
void add_fields(Line&, const nvtxEventAttributes_t&) {}
#endif

void record(const char* call, nvtxDomainHandle_t domain, const nvtxEventAttributes_t& event,
            std::uint64_t range) {
  Line line(call);
  line.add("domain", text_of(domain)).add("range", range).add("category", event.category);
  if (event.colorType == NVTX_COLOR_ARGB) line.add("colour", event.color);
  if (event.messageType == NVTX_MESSAGE_TYPE_REGISTERED)
    line.add("name", text_of(event.message.registered));
  if (event.messageType == NVTX_MESSAGE_TYPE_ASCII) line.add("text", event.message.ascii);
  if (event.payloadType == NVTX_PAYLOAD_TYPE_UNSIGNED_INT64)
    line.add("scalar", event.payload.ullValue);
  add_fields(line, event);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const auto install = [&](NvtxCallbackModule module, unsigned id, auto function) {
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS))
        ->GetModuleFunctionTable(module, &table, &size);
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(+function);
  };
  using Domain = nvtxDomainHandle_t;
  using Event = const nvtxEventAttributes_t*;
  install(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_NameOsThreadA,
          [](std::uint32_t thread, const char* name) {
            Line("thread").add("thread", thread).add("name", name);
          });
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainCreateA,
          [](const char* name) { return keep<Domain>(name); });
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRegisterStringA,
          [](Domain, const char* text) { return keep<nvtxStringHandle_t>(text); });
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainNameCategoryA,
          [](Domain, std::uint32_t category, const char* name) {
            Line("row").add("category", category).add("name", name);
          });
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainMarkEx,
          [](Domain domain, Event event) { record("mark", domain, *event, 0); });
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeStartEx, [](Domain domain, Event event) {
    const std::uint64_t range = ++ranges;
    record("begin", domain, *event, range);
    return range;
  });
  install(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeEnd,
          [](Domain, std::uint64_t range) { Line("end").add("range", range); });
  return 1;
}

#if WEFT_NVTX_HAS_SCHEMAS
// If $NVTX_CORE_ONLY is set, this tool declines the payload extension, as an older tool would.
extern "C" int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t* module) {
  if (module->moduleId != NVTX_EXT_PAYLOAD_MODULEID || std::getenv("NVTX_CORE_ONLY")) return 0;
  module->segments->functionSlots[NVTX3EXT_CBID_nvtxPayloadSchemaRegister] =
      reinterpret_cast<std::intptr_t>(register_schema);
  return 1;
}
#endif
#pragma GCC visibility pop
