// Writes each kind of finding as a line of evidence.
#include "diagnosis/wording.h"

#include "common/format.h"

namespace weft::diagnosis {
namespace {

std::string with_commas(std::uint64_t number) {
  return number < 1000 ? formatted("{}", number)
                       : formatted("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string megabits(std::uint64_t bytes_a_second) { return with_commas(bytes_a_second / 125'000); }

}  // namespace

std::string name_collective(const Finding& finding) {
  const std::string function = finding.witness_call.function.text();
  const bool agreed = finding.subject_call.function == FixedText<14>() ||
                      finding.subject_call.function == finding.witness_call.function;
  return formatted("{} {} of communicator {:#x}",
                   function.empty() || !agreed ? "collective" : function,
                   with_commas(finding.number), finding.communicator);
}

std::string describe(const Collective& collective) {
  const std::string function = collective.function.text();
  const bool has_root = function == "Broadcast" || function == "Reduce";
  return formatted("{} of {} {}{}", function, with_commas(collective.count), collective.type.text(),
                   has_root ? formatted(" with root {}", collective.root) : "");
}

std::string describe(const Finding& finding) {
  using enum Finding::Kind;
  const std::string subject = finding.subject.text(), witness = finding.witness.text();
  switch (finding.kind) {
    case ended:
      return formatted("{} finds that {} has ended", witness, subject);
    case stopped:
      return formatted("{} finds that {} is stopped", witness, subject);
    case unheard:
      return formatted("{} gets no answer from {}{}", witness, subject,
                       finding.answers_elsewhere != 0 ? ", except by another path" : "");
    case odd_collective:
    case mismatch:
      return formatted("as {}, {} has entered {}, and {} has entered {}", name_collective(finding),
                       subject, describe(finding.subject_call), witness,
                       describe(finding.witness_call));
    case absent:
    case behind:
      return formatted("{} has entered {}. {} has not, and waits for nothing on the network",
                       witness, name_collective(finding), subject);
    case crossed:
      return formatted("{} is ahead of {} in communicator {:#x}, and behind it in {:#x}", subject,
                       witness, finding.other_communicator, finding.communicator);
    case aborted:
      return formatted("{} was using a connection that {} closed", witness, subject);
    case closed:
      return formatted("{} has no working connection left to {}", witness, subject);
    case idle:
    case maybe_idle:
      return formatted("{} waits for {}, which waits for nothing on the network", witness, subject);
    case slow_link:
      return formatted(
          "rail {} ({}) from {} to {} delivers {} Mbit/s, against at least {} Mbit/s elsewhere",
          finding.rail, finding.nic.text(), subject, witness, megabits(finding.measured),
          megabits(finding.usual));
    case undelivered:
      return formatted("what {} sends to {} does not complete", subject, witness);
    case late:
      return formatted(
          "{} enters a collective of communicator {:#x} every {} ms, and on average {} ms after "
          "the last of its neighbours",
          subject, finding.communicator, with_commas(finding.usual / 1000),
          with_commas(finding.measured / 1000));
    case waiting:
      break;
  }
  return formatted("{} waits for {}", witness, subject);
}

}  // namespace weft::diagnosis
