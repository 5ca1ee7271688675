// Converts a device's properties from the newest layout to that of any ABI version.
#pragma once

#include <algorithm>

#include "nccl/abi.h"

namespace weft::plugin::api {

template <auto newest, class Properties>
abi::Result properties_as(int device, Properties* out) {
  abi::PropertiesV12 all;
  if (const abi::Result result = newest(device, &all); result != abi::Result::success)
    return result;
  *out = {.name = all.name,
          .pciPath = all.pciPath,
          .guid = all.guid,
          .ptrSupport = all.ptrSupport,
          .speed = all.speed,
          .port = all.port,
          .latency = all.latency,
          .maxComms = all.maxComms,
          .maxRecvs = all.maxRecvs};
  if constexpr (requires { out->netDeviceType; }) out->netDeviceType = all.netDeviceType;
  if constexpr (requires { out->vProps; }) {
    // Version 8 has regIsGlobal too, but there it is left at 0. Given 1, NCCL 2.20 to 2.23 send all
    // of a registered buffer to a receive of any size, and expect the network to truncate it.
    // Truncating would also silently cut the messages of ranks whose sizes do not match.
    out->regIsGlobal = all.regIsGlobal;
    out->forceFlush = all.forceFlush;
    out->vProps.ndevs = std::min<int>(all.vProps.ndevs, std::size(out->vProps.devs));
    std::copy_n(all.vProps.devs, out->vProps.ndevs, out->vProps.devs);
    out->maxP2pBytes = all.maxP2pBytes;
    out->maxCollBytes = all.maxCollBytes;
  }
  if constexpr (requires { out->maxMultiRequestSize; }) {
    out->maxMultiRequestSize = all.maxMultiRequestSize;
  }
  if constexpr (requires { out->railId; }) *out = all;
  return abi::Result::success;
}

}  // namespace weft::plugin::api
