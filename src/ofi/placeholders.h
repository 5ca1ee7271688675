// Keeps the reserved queue-pair numbers from endpoints that are being opened. The NIC chooses each
// number, so the reserved ones are first taken by placeholders: endpoints in another protection
// domain, where none of our memory keys is valid.
#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "ofi/domain.h"

namespace weft::ofi {

class Placeholders {
 public:
  // While this object exists, no other thread opens or closes an endpoint in the domain.
  // `ours` is the address of an open endpoint, whose number needs no placeholder.
  Placeholders(const Domain& domain, const Address& ours);
  Placeholders(const Placeholders&) = delete;
  ~Placeholders();

  // Opens placeholders until the NIC's next number is not a reserved one. Throws CallError.
  void occupy_reserved_numbers();
  // Whether an endpoint has a reserved number all the same. That can happen if another process has
  // just freed the number, or if the NIC does not reuse the number that was freed last.
  bool is_reserved(const Address& address) const;

 private:
  QueuePairNumber add();

  const Domain& domain_;
  std::unique_lock<std::mutex> lock_;
  std::set<QueuePairNumber> unoccupied_;
  std::optional<Domain> other_domain_;
  Fid<fid_av> peers_;
  Fid<fid_cq> completions_;
  std::vector<Fid<fid_ep>> endpoints_;
};

}  // namespace weft::ofi
