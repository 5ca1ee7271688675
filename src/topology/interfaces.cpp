// Asks the kernel for the interfaces and their routes. It uses netlink, because sysfs may show the
// interfaces of another network namespace.
#include "topology/interfaces.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <string_view>

#include "common/unique_fd.h"

namespace weft::topology {
namespace {

using Bytes = std::string_view;
using Attributes = std::map<unsigned, Bytes>;

template <class Record>
Record read_as(Bytes bytes) {
  Record record{};
  bytes.copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

// Returns what follows the first `size` bytes and netlink's padding.
Bytes after(Bytes bytes, std::size_t size) {
  return bytes.substr(std::min<std::size_t>(NLMSG_ALIGN(size), bytes.size()));
}

Attributes attributes_in(Bytes bytes) {
  Attributes found;
  for (rtattr head; (head = read_as<rtattr>(bytes)).rta_len >= sizeof head;) {
    found[head.rta_type & NLA_TYPE_MASK] = after(bytes.substr(0, head.rta_len), sizeof head);
    bytes = after(bytes, head.rta_len);
  }
  return found;
}

std::string text_in(Bytes bytes) { return std::string(bytes.substr(0, bytes.find('\0'))); }

// Calls `visit` with the Header and the attributes of each entry in one of the kernel's tables.
template <class Header>
void dump(std::uint16_t request_type, const auto& visit) {
  const UniqueFd kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  const struct {
    nlmsghdr head;
    Header body;
  } request{{sizeof request, request_type, NLM_F_REQUEST | NLM_F_DUMP}, {}};
  if (send(kernel.number(), &request, sizeof request, 0) < 0) return;
  std::vector<char> buffer(1 << 16);
  // The kernel prepares each part of its answer during the call before, so no call has to wait.
  for (ssize_t size;
       (size = recv(kernel.number(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
    Bytes rest(buffer.data(), size);
    for (nlmsghdr head; (head = read_as<nlmsghdr>(rest)).nlmsg_len >= sizeof head;) {
      if (head.nlmsg_type == NLMSG_DONE || head.nlmsg_type == NLMSG_ERROR) return;
      const Bytes body = after(rest.substr(0, head.nlmsg_len), sizeof head);
      visit(read_as<Header>(body), attributes_in(after(body, sizeof(Header))));
      rest = after(rest, head.nlmsg_len);
    }
  }
}

bool has_kind(const Interface& interface, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, interface.kind) > 0;
}

bool is_hardware(const Interface& interface) {
  return interface.kind.empty() && !interface.loopback;
}

// Whether the interface has a name that container runtimes, Kubernetes or a BMC give their own.
bool has_host_only_name(const Interface& interface) {
  return std::ranges::any_of(
      std::array{"docker", "virbr", "podman", "lxcbr", "lxdbr", "cni", "flannel", "cali", "cilium_",
                 "kube-", "nodelocaldns", "pod-id-link", "bmc", "idrac"},
      [&](const char* prefix) { return interface.name.starts_with(prefix); });
}

bool is_host_only(const Interface& interface, const std::vector<Interface>& all) {
  if (!interface.running) return true;
  if (interface.has_default_route) return false;
  // A tunnel may reach other hosts, but only by way of another interface that does so faster.
  if (has_host_only_name(interface) ||
      has_kind(interface, {"dummy", "tun", "vxlan", "geneve", "ipip", "wireguard"}))
    return true;
  // A veth leads out of a container, but on a host with NICs of its own it leads into one.
  if (interface.kind == "veth") return std::ranges::any_of(all, is_hardware);
  return interface.kind == "bridge" && std::ranges::none_of(all, [&](const Interface& port) {
           return port.master == interface.index && !has_kind(port, {"veth", "tun", "dummy"});
         });
}

}  // namespace

std::vector<Interface> list_interfaces() {
  std::set<int> with_default_route;
  dump<rtmsg>(RTM_GETROUTE, [&](const rtmsg& route, Attributes attributes) {
    if (route.rtm_dst_len == 0 && route.rtm_type == RTN_UNICAST && route.rtm_table == RT_TABLE_MAIN)
      with_default_route.insert(read_as<int>(attributes[RTA_OIF]));
  });
  std::vector<Interface> interfaces;
  dump<ifinfomsg>(RTM_GETLINK, [&](const ifinfomsg& link, Attributes attributes) {
    interfaces.push_back({.name = text_in(attributes[IFLA_IFNAME]),
                          .index = link.ifi_index,
                          .kind = text_in(attributes_in(attributes[IFLA_LINKINFO])[IFLA_INFO_KIND]),
                          .master = read_as<int>(attributes[IFLA_MASTER]),
                          .loopback = (link.ifi_flags & IFF_LOOPBACK) != 0,
                          .running = (link.ifi_flags & IFF_RUNNING) != 0,
                          .has_default_route = with_default_route.contains(link.ifi_index)});
  });
  return interfaces;
}

std::set<std::string> host_only_interfaces(const std::vector<Interface>& interfaces) {
  std::set<std::string> names;
  for (const Interface& interface : interfaces) {
    if (is_host_only(interface, interfaces)) names.insert(interface.name);
  }
  return names;
}

}  // namespace weft::topology
