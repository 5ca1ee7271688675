// One process's part in a job-wide inquiry: it exchanges its status with its neighbours, draws its
// own findings, and floods the most telling ones. It reads no clock and starts no thread, so
// thousands of them can be simulated. docs/internals/inquiry.md gives the design.
#pragma once

#include <set>

#include "diagnosis/evidence.h"
#include "diagnosis/stall_reporter.h"

namespace weft::diagnosis {

// What an inquiry needs of its process.
class Surroundings {
 public:
  virtual Observation observe() = 0;
  // Gives the latest collectives of a communicator, up to the one with the number `last`.
  virtual History history(std::uint64_t communicator, std::uint64_t last) = 0;
  // The message may arrive twice, or after a later one.
  virtual void send(ProcessId to, std::string_view message) = 0;
  virtual void start_measuring() = 0;
  virtual std::vector<Link> stop_measuring() = 0;
  virtual void warn(const std::string& line) = 0;

 protected:
  ~Surroundings() = default;
};

class Inquiry {
 public:
  // How long a connection must have waited for its process to begin a round.
  static constexpr std::chrono::seconds kStall{5};
  // The times in a round at which the second status is sent, findings are drawn, and it concludes.
  static constexpr std::chrono::milliseconds kSecondStatus{1500}, kDrawing{2250}, kEnd{3250};
  // The most peers that a process asks. It also asks every rank of its host, and answers anyone.
  static constexpr std::size_t kMostPeersAsked = 16;

  Inquiry(Surroundings& surroundings, std::chrono::seconds stall_warning)
      : surroundings_(surroundings), reporter_(stall_warning) {}

  // Does what is due. Call it after the other functions, every 10 ms while in_round(), and
  // otherwise several times a second.
  void step(Time now);
  void on_message(ProcessId from, std::string_view bytes, Time now);
  // Records that a connection to `peer` has failed. `fate` is what that shows of the peer, if
  // anything.
  void on_failure(const ProcessName& peer, std::optional<Finding::Kind> fate, Time now);
  // Has a new round measure the job too. answered() reaches `request` when that round has
  // concluded.
  void ask(std::uint64_t request) { requested_ = std::max(requested_, request); }

  bool in_round() const { return phase_ != Phase::concluded; }
  std::uint64_t answered() const { return answered_; }
  // The findings of the latest round that has concluded.
  const Findings& findings() const { return concluded_; }
  // The verdict on the stall that this process is in now, if there is one.
  const std::optional<Verdict>& verdict() const { return reporter_.verdict(); }

 private:
  enum class Phase : std::uint8_t { asking, listening, flooding, concluded };

  void observe(Time now);
  bool is_round_due(Time now) const;
  void begin(std::uint32_t round, bool measures, Time now);
  void choose_neighbours();
  void send_status(ProcessId to);
  void on_status(ProcessId from, const Status& status, Time now);
  void draw_findings(Time now);
  void add(const Finding& finding, std::optional<ProcessId> from);
  void add(const BestLink& link);
  void flood(Time now);
  void conclude();
  void send(ProcessId to, const auto& body) {
    surroundings_.send(to, Message{round_, body}.encode());
  }

  Surroundings& surroundings_;
  StallReporter reporter_;
  Observation own_;
  Time observed_at_{};

  std::uint32_t round_ = 0;
  Phase phase_ = Phase::concluded;
  Time began_at_{}, draw_at_{};
  Duration pause_{};  // How long after this round's start the next begins, if the stall goes on.
  bool measures_ = false;
  std::vector<Link> links_;
  BestLink best_link_;
  std::map<ProcessId, Neighbour> neighbours_;
  // Those that have not answered an earlier round. Messages would pile up for a stopped process.
  std::set<ProcessId> unanswered_;

  Findings findings_, concluded_;
  bool changed_ = false;  // True if `findings_` has changed since it was last concluded.
  // The findings that are yet to be passed on, each with the neighbour that it came from.
  std::vector<std::pair<Finding, std::optional<ProcessId>>> unsent_;
  unsigned floods_ = 0;  // How often findings have been passed on in this round.
  Time next_flood_{};
  Findings kept_;  // The findings that every later round starts with, until the job moves again.
  std::uint32_t recovered_after_ = 0;  // The latest round after which this process has moved on.

  std::uint64_t requested_ = 0, answering_ = 0, answered_ = 0;
};

}  // namespace weft::diagnosis
