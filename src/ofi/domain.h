// An open NIC, which all of a device's workers share.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "ofi/discovery.h"
#include "ofi/fid.h"

namespace weft::ofi {

// One of a number that is kept so that an error can give it.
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
  Domain(Nic failed, Fault why) : nic(std::move(failed)), fault(why) {}

  // Not yet bound or enabled. Throws CallError.
  Fid<fid_ep> bare_endpoint(fi_info& info) const;
  // Providers give no code of its own for running out, so any refusal names that possibility.
  CallError endpoint_refused(const char* call, int result) const;

  // In libfabric 1.17's net provider, registration takes no lock that progress holds.
  bool registration_races_with_progress() const { return nic.provider == "net"; }

  Nic nic;
  Fault fault;  // Why it is not open, if it is not.
  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
  std::optional<Counted> counted;
  std::unique_ptr<std::atomic<unsigned>> endpoints = std::make_unique<std::atomic<unsigned>>();
  std::unique_ptr<std::atomic<bool>> refused_memory = std::make_unique<std::atomic<bool>>();
};

// One for each NIC, and at least one of them open. Throws CallError.
std::vector<Domain> open_domains(std::span<const Nic> nics);

}  // namespace weft::ofi
