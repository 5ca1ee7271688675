// One fact about the cause of a stall or of slowness, and the bounded set of the most telling ones.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "diagnosis/observation.h"

namespace weft::diagnosis {

struct Finding {
  // An earlier kind explains the later ones, so it displaces them.
  enum class Kind : std::uint8_t {
    ended,    // The subject's process has ended.
    stopped,  // The subject's process is stopped.
    unheard,  // The subject does not answer the witness.
    // The subject has entered another collective than all its neighbours, which agree.
    odd_collective,
    // The subject has not entered a collective that its neighbours have, and waits for nothing.
    absent,
    crossed,   // The subject and the witness use two communicators in opposite orders.
    mismatch,  // The subject and the witness have entered different collectives.
    aborted,   // The subject closed a connection that the witness was using.
    idle,  // The witness waits for the subject, which is alone on its host and waits for nothing.
    slow_link,    // A rail from the subject to the witness is far slower than others.
    undelivered,  // The subject's data does not reach the witness, which answers.
    behind,       // As `absent`, but the subject may be waiting for a rank of its own host.
    closed,       // The subject has closed its connections, which the witness was not using.
    maybe_idle,   // As `idle`, but the subject may be waiting for a rank of its own host.
    waiting,      // The witness waits for the subject.
    late,         // The subject enters collectives later than its neighbours.
  };

  // True for the kinds that make connections fail, and so make further ranks end.
  bool is_failure() const {
    return kind <= Kind::unheard || kind == Kind::aborted || kind == Kind::undelivered;
  }

  ProcessName subject, witness;
  std::uint64_t communicator = 0, number = 0;  // The collective that the finding is about.
  // What each has entered under that number, where that is known.
  Collective subject_call, witness_call;
  std::uint64_t other_communicator = 0;  // For `crossed`, the one in which the subject is ahead.
  // For `slow_link`, bytes a second. For `late`, microseconds of lateness and between collectives.
  std::uint64_t measured = 0, usual = 0;
  FixedText<32> nic;  // For `slow_link`, the subject's NIC.
  // Not zero if the finding outlasts its round, because its witness may end. It holds that round.
  std::uint32_t kept_since = 0;
  Kind kind = Kind::waiting;
  std::uint8_t rail = 0;
  std::uint8_t answers_elsewhere = 0;  // For `unheard`, set if the subject answers by another path.
  std::uint8_t unused = 0;
};

// Holds a few findings, all of the earliest kind that it has been given. Sets that are given the
// same findings in any order, and any number of times, become equal.
class Findings {
 public:
  static constexpr std::size_t kMost = 6;

  // True if the set has changed. A finding of an unknown kind is ignored.
  bool add(const Finding& finding);
  std::span<const Finding> all() const { return findings_; }
  bool empty() const { return findings_.empty(); }
  bool holds(const Finding& finding) const;

  std::string encode() const;
  void add_encoded(std::string_view bytes);

 private:
  std::vector<Finding> findings_;
};

}  // namespace weft::diagnosis
