#include "ofi/domain.h"

#include <atomic>

#include "base/opaque.h"

namespace weft::ofi {

Domain::Domain(Nic opened)
    : nic(std::move(opened)),
      fabric(open<fid_fabric>(
          "fi_fabric", nic.name,
          [&](fid_fabric** out) { return fi_fabric(nic.info->fabric_attr, out, nullptr); })),
      domain(open<fid_domain>("fi_domain", nic.name, [&](fid_domain** out) {
        return fi_domain(fabric.get(), nic.info.get(), out, nullptr);
      })) {}

Region::Region(std::span<const Domain> domains, std::span<std::byte> bytes) {
  static std::atomic<std::uint64_t> last_serial;
  // Some providers address a region by offset. Starting it on a line keeps offsets aligned as the
  // addresses are, which striping relies on.
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::size_t lead = address % kLine;
  const bool by_address = (domains.front().nic.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  memory_.bytes = bytes;
  memory_.remote_start = RemoteAddr{by_address ? address : lead};
  memory_.serial = ++last_serial;

  registrations_.reserve(domains.size());
  for (std::size_t rail = 0; rail < domains.size(); ++rail) {
    fid_mr* registration =
        registrations_
            .emplace_back(open<fid_mr>("fi_mr_reg", domains[rail].nic.name,
                                       [&](fid_mr** out) {
                                         return fi_mr_reg(
                                             domains[rail].domain.get(), bytes.data() - lead,
                                             bytes.size() + lead,
                                             FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE, 0,
                                             memory_.serial, 0, out, nullptr);
                                       }))
            .get();
    memory_.descriptors[rail] = Opaque<port::Descriptor>::unwrap(fi_mr_desc(registration));
    memory_.keys[rail] = RemoteKey{fi_mr_key(registration)};
  }
}

}  // namespace weft::ofi
