// Runs the inquiries of many processes on simulated time. Each process sees what a test sets for
// it.
#pragma once

#include <deque>
#include <map>
#include <random>

#include "common/format.h"
#include "diagnosis/inquiry.h"

namespace weft::diagnosis {

class SimulatedJob {
 public:
  static constexpr std::uint64_t kWorld = 0x3f;
  static constexpr std::chrono::milliseconds kTick{10};
  static inline const Collective kUsual{{"AllReduce"}, {"ncclFloat32"}, 0, 1024};

  struct Process final : Surroundings {
    Process(SimulatedJob& its_job, const ProcessName& its_name) : job(its_job), name(its_name) {}

    Observation observe() override {
      const Duration held = moving ? Duration{} : job.now - job.stalled_at;
      Observation own{
          .self = name, .alone = true, .last_call_was_send_or_receive = sent_last, .quiet = held};
      for (const int rank : contacts) {
        const Process& other = job.at(rank);
        const bool local = other.name.host == name.host;
        own.alone &= !local;
        own.contacts.push_back({.name = other.name,
                                .on_this_host = local,
                                .state = local ? other.state : Contact::State::running,
                                .awaited = awaits.contains(rank) ? held : Duration{}});
      }
      for (const auto& [id, count] : entered) own.positions.push_back({id, count, name.rank, 1});
      return own;
    }
    History history(std::uint64_t communicator, std::uint64_t last) override {
      const auto count = entered.find(communicator);
      last = count == entered.end() ? 0 : std::min(last, count->second);
      History history{.first = last - std::min<std::uint64_t>(last, History::kLength) + 1};
      for (std::uint64_t number = history.first; number <= last; ++number) {
        const Time at =
            job.stalled_at + lateness - std::chrono::milliseconds(100) * (1043 - number);
        history.entries.push_back({unusual.contains(number) ? unusual[number] : kUsual, at});
      }
      return history;
    }
    void send(ProcessId to, std::string_view message) override {
      ++sent;
      job.post(name.rank, job.ranks_.at(to), message);
    }
    void start_measuring() override {}
    std::vector<Link> stop_measuring() override { return links; }
    void warn(const std::string& line) override { warnings.push_back(line); }

    std::string verdict() const {
      const std::optional<Verdict> found = judge(inquiry.findings());
      return found ? found->text() : "none";
    }

    SimulatedJob& job;
    const ProcessName name;
    Inquiry inquiry{*this, std::chrono::seconds(10)};
    std::set<int> contacts, awaits;
    std::map<std::uint64_t, std::uint64_t> entered{{kWorld, 1042}};
    std::map<std::uint64_t, Collective> unusual;  // The collectives that are not kUsual, by number.
    Duration lateness{};
    std::vector<Link> links;
    bool moving = false;
    bool sent_last = false;  // True if its latest call was a send or a receive.
    Contact::State state = Contact::State::running;
    unsigned sent = 0;
    std::vector<std::string> warnings;
  };

  // Makes a ring, in which each rank waits for the one before it if that is on another host.
  SimulatedJob(int size, int per_host, unsigned seed = 1) : random_(seed) {
    for (int rank = 0; rank < size; ++rank) {
      const ProcessId id{random_()};
      ranks_[id] = rank;
      processes.emplace_back(*this,
                             ProcessName{id, {formatted("node{}", rank / per_host)}, 7, rank});
    }
    for (int rank = 0; rank < size; ++rank) {
      const int before = (rank + size - 1) % size, first = rank / per_host * per_host;
      for (int other = first; other < rank; ++other) connect(rank, other);
      connect(rank, before);
      if (rank == first) at(rank).awaits.insert(before);
    }
  }

  Process& at(int rank) { return processes.at(rank); }
  void connect(int one, int other) {
    at(one).contacts.insert(other);
    at(other).contacts.insert(one);
  }
  void cut(int one, int other) { cuts_.insert(std::minmax(one, other)); }

  // Messages overtake each other, and one in eight arrives twice. Each takes under `kTick`.
  void run(Duration time) {
    for (const Time end = now + time; now < end;) {
      now += kTick;
      for (Process& process : processes) {
        const bool is_polling =
            process.inquiry.in_round() || now.time_since_epoch() % (5 * kTick) == Duration{};
        if (is_polling && process.state == Contact::State::running) process.inquiry.step(now);
      }
      constexpr int kHopsInATick = 50;
      for (int hop = 0; hop < kHopsInATick && !in_flight_.empty(); ++hop) deliver();
    }
  }

  std::deque<Process> processes;
  Time now = Time{} + std::chrono::hours(1);
  Time stalled_at = now;

 private:
  struct Sent {
    int from, to;
    std::string bytes;
  };

  void post(int from, int to, std::string_view message) {
    if (cuts_.contains(std::minmax(from, to)) || at(to).state != Contact::State::running) return;
    for (int copies = random_() % 8 == 0 ? 2 : 1; copies > 0; --copies)
      in_flight_.push_back({from, to, std::string(message)});
  }
  void deliver() {
    std::vector<Sent> batch = std::exchange(in_flight_, {});
    std::shuffle(batch.begin(), batch.end(), random_);
    for (const Sent& sent : batch)
      at(sent.to).inquiry.on_message(at(sent.from).name.id, sent.bytes, now);
    for (const Sent& sent : batch) at(sent.to).inquiry.step(now);
  }

  std::mt19937_64 random_;
  std::map<ProcessId, int> ranks_;
  std::set<std::pair<int, int>> cuts_;
  std::vector<Sent> in_flight_;
};

}  // namespace weft::diagnosis
