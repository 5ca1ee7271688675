// Writes the output of `weft topo --json`.
#include <nlohmann/json.hpp>

#include "tool/topo/topo.h"

namespace weft::tool::topo {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json null_if(const T& value, const T& unknown) {
  return value == unknown ? Json() : Json(value);
}

Json describe(const topology::DevicePlan& device, const topology::Host& host) {
  Json rails = Json::array();
  Json addresses = Json::array();
  for (const topology::Nic& rail : device.rails) {
    const topology::PciDevice* nic = host.find_nic(rail.pci_address, rail.device);
    rails.push_back(rail.name);
    addresses.push_back(nic ? Json(nic->address) : Json());
  }
  const topology::DeviceFacts& facts = device.facts;
  return {{"name", facts.name},
          {"provider", device.rails.front().provider},
          {"rails", rails},
          {"rail_addresses", addresses},
          {"standby", device.standby ? Json(device.standby->name) : Json()},
          {"gpus", device.gpus},
          {"distant_gpus", device.distant_gpus},
          {"pci_path", null_if(facts.pci_path, {})},
          {"speed_mbps", null_if(facts.speed, 0)},
          {"latency_us", null_if(facts.latency, 0.0F)},
          {"rail_id", null_if(facts.rail_id, -1)},
          {"plane_id", null_if(facts.plane_id, -1)}};
}

}  // namespace

std::string to_json(const Layout& layout) {
  Json devices = Json::array();
  for (const auto& device : layout.devices) devices.push_back(describe(device, layout.host));
  const Json document = {{"product", null_if(layout.host.product, {})},
                         {"devices", devices},
                         {"nccl_defaults", layout.nccl_defaults},
                         {"warning", null_if(layout.warning, {})}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace weft::tool::topo
