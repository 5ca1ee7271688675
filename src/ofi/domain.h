// A NIC's open libfabric fabric and domain, which all the workers of a device share.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "ofi/discovery.h"
#include "ofi/fid.h"

namespace weft::ofi {

// Adds one to a counter for the lifetime of this object. Weft counts its open domains and endpoints
// only so that an error message can give the numbers.
class Counted {
 public:
  explicit Counted(std::atomic<unsigned>& count) : count_(&count) { ++count; }

 private:
  struct Decrement {
    void operator()(std::atomic<unsigned>* count) const { --*count; }
  };
  std::unique_ptr<std::atomic<unsigned>, Decrement> count_;
};

struct Domain {
  explicit Domain(Nic opened);  // Throws CallError.
  // Constructs a placeholder for a NIC whose domain could not be opened.
  Domain(Nic failed, Fault why) : nic(std::move(failed)), fault(why) {}

  // Creates an endpoint that is not yet bound or enabled. Throws CallError.
  Fid<fid_ep> bare_endpoint(fi_info& info) const;
  // Returns the error for a failed step in opening an endpoint. Providers have no distinct code for
  // running out of queue pairs, so on an RDMA NIC the message always names that possibility.
  CallError endpoint_refused(const char* call, int result) const;

  // Whether memory must not be registered while a progress pass runs in this domain. That is so in
  // libfabric 1.17's net provider, which does not guard its table of keys with a lock.
  bool registration_races_with_progress() const { return nic.provider == "net"; }

  Nic nic;
  Fault fault;  // Why the domain could not be opened, or zero if it is open.
  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
  std::optional<Counted> counted;
  // The number of endpoints that this process has open in the domain.
  std::unique_ptr<std::atomic<unsigned>> endpoints = std::make_unique<std::atomic<unsigned>>();
  // Set when the NIC first refuses a registration, so that only one refusal is logged.
  std::unique_ptr<std::atomic<bool>> refused_memory = std::make_unique<std::atomic<bool>>();
};

// Returns one Domain for each NIC. If a NIC fails to open and can_skip_nic says that the device can
// go on without it, its Domain is a placeholder with `fault` set. Throws CallError if a NIC fails
// that cannot be skipped, or if none opens.
std::vector<Domain> open_domains(std::span<const Nic> nics);

}  // namespace weft::ofi
