// Attaches an event's fields to an NVTX event. With the NVTX headers of CUDA 13 and later, the
// fields are passed in binary, and a registered schema tells the profiling tool their names, types
// and offsets. With older headers the fields are written as JSON text.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <charconv>

#include "tracing_impl/events.h"

#if WEFT_NVTX_HAS_SCHEMAS
#include <nvtx3/nvToolsExtPayload.h>
#endif

namespace weft::trace::nvtx {

#if WEFT_NVTX_HAS_SCHEMAS

constexpr std::uint64_t type_of(std::uint8_t) { return NVTX_PAYLOAD_ENTRY_TYPE_UINT8; }
constexpr std::uint64_t type_of(std::uint32_t) { return NVTX_PAYLOAD_ENTRY_TYPE_UINT32; }
constexpr std::uint64_t type_of(std::int32_t) { return NVTX_PAYLOAD_ENTRY_TYPE_INT32; }
constexpr std::uint64_t type_of(std::uint64_t) { return NVTX_PAYLOAD_ENTRY_TYPE_UINT64; }
constexpr std::uint64_t type_of(std::int64_t) { return NVTX_PAYLOAD_ENTRY_TYPE_INT64; }
template <std::size_t Size>
constexpr std::uint64_t type_of(const Text<Size>&) {
  return NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF8;
}

// Registers the layout of one kind of event. Returns the schema's id, or zero if the profiling tool
// does not accept schemas.
template <class Kind>
std::uint64_t register_schema(nvtxDomainHandle_t domain) {
  const Kind sample{};
  // Every field takes at least one byte, so the event's size bounds the number of fields.
  std::array<nvtxPayloadSchemaEntry_t, sizeof sample> entries{};
  std::size_t count = 0;
  sample.fields([&]<class Value>(const char* name, const Value& value) {
    entries[count++] = {.type = type_of(value),
                        .name = name,
                        .arrayOrUnionDetail = std::is_integral_v<Value> ? 0 : sizeof value,
                        .offset = reinterpret_cast<std::uintptr_t>(&value) -
                                  reinterpret_cast<std::uintptr_t>(&sample)};
  });
  const nvtxPayloadSchemaAttr_t schema{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                                                    NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE,
                                       .name = Kind::schema,
                                       .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                       .entries = entries.data(),
                                       .numEntries = count,
                                       .payloadStaticSize = sizeof sample};
  const std::uint64_t id = nvtxPayloadSchemaRegister(domain, &schema);
  return id == UINT64_MAX ? 0 : id;
}

// Attaches an event to NVTX attributes. The attributes point into this object, so it must outlive
// their use.
class Payload {
 public:
  Payload(nvtxEventAttributes_t& attributes, std::uint64_t schema, const void* event,
          std::size_t size)
      : data_{schema, size, event} {
    attributes.payloadType = NVTX_PAYLOAD_TYPE_EXT;
    attributes.reserved0 = 1;  // NVTX keeps the number of payloads in this field.
    attributes.payload.ullValue = reinterpret_cast<std::uintptr_t>(&data_);
  }
  Payload(const Payload&) = delete;

 private:
  nvtxPayloadData_t data_;
};

#else

template <class Kind>
std::uint64_t register_schema(nvtxDomainHandle_t) {
  return 0;
}
struct Payload {
  Payload(nvtxEventAttributes_t&, std::uint64_t, const void*, std::size_t) {}
};

#endif

// Formats an event's fields as JSON without allocating, for when there is no schema. The text is
// what Nsight Systems would export for the event if there were one, so `weft trace` reads both
// alike.
template <class Kind>
class Json {
 public:
  explicit Json(const Kind& event) {
    put("{\"", Kind::schema, "\":");
    const char* before = "{\"";
    event.fields([&](const char* name, const auto& value) {
      put(before, name, "\":");
      put_value(value);
      before = ",\"";
    });
    put("}}");
    *end_ = '\0';
  }
  Json(const Json&) = delete;

  const char* c_str() const { return text_.data(); }

 private:
  void put(auto... texts) { ((end_ = std::ranges::copy(std::string_view(texts), end_).out), ...); }
  void put_value(std::integral auto value) { end_ = std::to_chars(end_, end_ + 20, value).ptr; }
  template <std::size_t Size>
  void put_value(const Text<Size>& text) {
    put("\"");
    for (const char c : std::string_view(text.c_str())) {
      if (c == '"' || c == '\\') put("\\");
      *end_++ = c;
    }
    put("\"");
  }

  // The buffer is large enough for the longest possible escapes, numbers and field names.
  std::array<char, 4 * sizeof(Kind) + 256> text_;
  char* end_ = text_.data();
};

}  // namespace weft::trace::nvtx
