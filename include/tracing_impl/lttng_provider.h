// Defines Weft's LTTng tracepoints. LTTng includes this header several times, and redefines its
// macros each time.
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER weft
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "tracing_impl/lttng_provider.h"

#if !defined(WEFT_LTTNG_PROVIDER_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define WEFT_LTTNG_PROVIDER_H

#include <lttng/tracepoint.h>

#include "tracing_impl/events.h"

// clang-format off
#define WEFT_NUMBER(Type, from, name) \
  lttng_ust_field_integer(decltype(weft::trace::Type::name), name, (from).name)
#define WEFT_TEXT(from, name) lttng_ust_field_string(name, (from).name.c_str())

#define WEFT_END(e) WEFT_TEXT(e, self) WEFT_TEXT(e, peer) WEFT_NUMBER(End, e, sending) \
  WEFT_NUMBER(End, e, connection) WEFT_NUMBER(End, e, communicator)
#define WEFT_TRANSFER(e) \
  WEFT_END((e).end) WEFT_NUMBER(Transfer, e, tag) WEFT_NUMBER(Transfer, e, sequence) \
  WEFT_NUMBER(Transfer, e, bytes) WEFT_TEXT(e, protocol)
#define WEFT_RAIL(e) WEFT_NUMBER(Rail, e, rail) WEFT_TEXT(e, nic)
#define WEFT_PART(e) WEFT_TRANSFER((e).of) WEFT_RAIL((e).on)
#define WEFT_TOTALS(e) WEFT_END((e).end) WEFT_NUMBER(Totals, e, messages) \
  WEFT_NUMBER(Totals, e, bytes)
#define WEFT_FAILURE(e) WEFT_END((e).end) WEFT_TEXT(e, cause)
#define WEFT_MEMORY(e) WEFT_NUMBER(Memory, e, bytes) WEFT_NUMBER(Memory, e, on_gpu)
#define WEFT_ENDPOINTS(e) WEFT_NUMBER(Endpoints, e, ingress)
#define WEFT_MEMBER(e) WEFT_TEXT(e, self) WEFT_TEXT(e, job) WEFT_NUMBER(Member, e, communicator)

#define WEFT_EVENTS(X) \
  X(Send, send, WEFT_TRANSFER) \
  X(Recv, recv, WEFT_TRANSFER) \
  X(WaitForGrant, wait_for_grant, WEFT_TRANSFER) \
  X(BackPressure, back_pressure, WEFT_TRANSFER) \
  X(Wire, wire, WEFT_TRANSFER) \
  X(Flush, flush, WEFT_TRANSFER) \
  X(Stripe, stripe, WEFT_PART) \
  X(Eager, eager, WEFT_PART) \
  X(Connect, connect, WEFT_END) \
  X(Register, register, WEFT_MEMORY) \
  X(Deregister, deregister, WEFT_MEMORY) \
  X(Reopen, reopen, WEFT_ENDPOINTS) \
  X(Arrival, arrival, WEFT_PART) \
  X(Abandon, abandon, WEFT_TRANSFER) \
  X(Init, init, WEFT_MEMBER) \
  X(OpenRail, open_rail, WEFT_RAIL) \
  X(Accept, accept, WEFT_END) \
  X(Close, close, WEFT_TOTALS) \
  X(Error, error, WEFT_FAILURE)

// Defines the tracepoint of one kind of event. The field `range` is zero for an instant. For a
// range it is an id, which the matching weft:end event repeats.
#define WEFT_TRACEPOINT(Kind, name, FIELDS) \
  LTTNG_UST_TRACEPOINT_EVENT(weft, name, \
    LTTNG_UST_TP_ARGS(const weft::trace::Kind*, event, uint64_t, range), \
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, range, range) FIELDS(*event)))

WEFT_EVENTS(WEFT_TRACEPOINT)
LTTNG_UST_TRACEPOINT_EVENT(weft, end, LTTNG_UST_TP_ARGS(uint64_t, range),
  LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, range, range)))
// clang-format on

#endif

#include <lttng/tracepoint-event.h>
