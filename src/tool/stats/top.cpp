// Computes the rates between two reports, and arranges them in the tables of `weft top`.
#include "tool/stats/top.h"

#include <algorithm>
#include <map>

#include "tool/output/numbers.h"
#include "tool/output/table.h"
#include "tool/stats/names.h"
#include "tool/stats/trouble.h"
#include "tool/stats/wording.h"

namespace weft::tool::stats {
namespace {

using output::Cells;

constexpr std::size_t kPeersInTop = 5, kStallsInTop = 10;

// One process, with its previous reading.
struct Watched {
  const ProcessReport* now = nullptr;
  const ProcessReport* before = nullptr;  // Null unless the process answered both times.
  const Trouble* worst = nullptr;         // Null if nothing is wrong.
  std::string name;  // "rank 5", or "pid 4117" if the rank does not identify it on this host.

  double seconds() const { return std::chrono::duration<double>(now->time - before->time).count(); }

  // Returns null if the device's counters cannot be compared with earlier ones. Those of a stuck
  // device are incomplete.
  const Device* earlier_device(std::size_t number) const {
    if (!before || number >= before->snapshot->devices.size()) return nullptr;
    const Device &later = now->snapshot->devices[number],
                 &earlier = before->snapshot->devices[number];
    const bool comparable = later.totals.stuck == 0 && earlier.totals.stuck == 0 &&
                            later.totals.name == earlier.totals.name &&
                            later.rails.size() == earlier.rails.size();
    return comparable ? &earlier : nullptr;
  }
};

// Returns the processes of `now`, with the most troubled first.
std::vector<Watched> pair_up(const Report& now, const Report& before,
                             const std::vector<Trouble>& troubles) {
  const auto rank_of = [](const ProcessReport& one) { return one.identity.process.rank; };
  std::vector<Watched> all;
  for (const ProcessReport& process : now.processes) {
    Watched one{.now = &process};
    const auto earlier = std::ranges::find(before.processes, process.pid, &ProcessReport::pid);
    if (earlier != before.processes.end() && earlier->snapshot && process.snapshot &&
        earlier->identity.process.id == process.identity.process.id)
      one.before = &*earlier;
    const auto worst = std::ranges::find(troubles, &process, &Trouble::process);
    if (worst != troubles.end()) one.worst = &*worst;
    const std::int32_t rank = rank_of(process);
    one.name = rank >= 0 && std::ranges::count(now.processes, rank, rank_of) == 1
                   ? formatted("rank {}", rank)
                   : formatted("pid {}", process.pid);
    all.push_back(std::move(one));
  }
  std::ranges::stable_sort(all, {}, [](const Watched& one) {
    return one.worst ? static_cast<unsigned>(one.worst->kind) : UINT32_MAX;
  });
  return all;
}

Traffic growth(Traffic now, const Traffic& before) { return now -= before; }

// Returns how much each peer's counters have grown, with the busiest peer first.
std::vector<PeerTraffic> growth_of_peers(const Device& now, const Device& before) {
  std::map<ProcessId, Traffic> earlier;
  for (const PeerTraffic& peer : before.peers) earlier[peer.name.id] = peer.traffic;
  std::vector<PeerTraffic> peers = now.peers;
  for (PeerTraffic& peer : peers) peer.traffic -= earlier[peer.name.id];
  std::ranges::stable_sort(peers, std::greater(), [](const PeerTraffic& peer) {
    return peer.traffic.sent_bytes + peer.traffic.received_bytes;
  });
  return peers;
}

// The columns that the tables of rails and of peers share, and those of them that a narrow screen
// loses, the least useful first.
constexpr std::array kRateTitles{"sent/s", "recv/s", "sends/s", "recvs/s",
                                 "median", "99%",    "retries", "failovers"};
constexpr std::array kOptionalTitles{"recvs/s", "sends/s", "median",  "failovers",
                                     "99%",     "retries", "command", "waited/s"};

void append_rates(Cells& cells, const Traffic& grown, double seconds) {
  const auto rate = [&](std::uint64_t count) { return static_cast<double>(count) / seconds; };
  cells.insert(cells.end(),
               {size_text(rate(grown.sent_bytes)), size_text(rate(grown.received_bytes)),
                count_text(rate(grown.sent_messages)), count_text(rate(grown.received_messages)),
                percentile_text(grown, 50), percentile_text(grown, 99),
                std::to_string(grown.retries), std::to_string(grown.failovers)});
}

std::string waiting_text(const Traffic& grown, double seconds) {
  return time_text(in_seconds(grown.receiver_wait_ns) * 1e6 / seconds);
}

struct TableRow {
  Cells cells;
  Emphasis emphasis = Emphasis::none;
};

// Appends an empty line and a table, unless it has no rows. The first `name_columns` columns hold
// names. A row that lacks its last cells gets dashes there.
void add_table(std::vector<Line>& lines, const Cells& titles, const std::vector<TableRow>& rows,
               std::size_t name_columns, std::size_t width) {
  if (rows.empty()) return;
  std::vector<Cells> table{titles};
  for (const TableRow& row : rows) table.emplace_back(row.cells).resize(titles.size(), "-");
  const auto too_wide = [&] {
    return std::ranges::any_of(output::fitted_table(table, name_columns),
                               [&](const std::string& line) { return line.size() > width; });
  };
  for (const char* title : kOptionalTitles) {
    const auto column = std::find(table[0].begin(), table[0].end(), title) - table[0].begin();
    if (column == std::ssize(table[0]) || !too_wide()) continue;
    for (Cells& cells : table) cells.erase(cells.begin() + column);
    if (std::cmp_less(column, name_columns)) --name_columns;
  }
  lines.emplace_back();
  for (std::size_t i = 0; std::string & text : output::fitted_table(table, name_columns)) {
    lines.push_back({std::move(text), i == 0 ? Emphasis::heading : rows[i - 1].emphasis});
    ++i;
  }
}

// Returns the collectives that the process has entered each second, in all its communicators.
std::string collectives_text(const Watched& process) {
  const std::vector<Communicator>& communicators = process.now->snapshot->communicators;
  if (communicators.empty()) return "-";
  std::uint64_t entered = 0;
  for (const Communicator& one : communicators) {
    std::uint64_t earlier = 0;
    for (const Communicator& other : process.before->snapshot->communicators) {
      if (other.id == one.id && other.rank == one.rank) earlier = other.collectives;
    }
    entered += one.collectives - std::min(earlier, one.collectives);
  }
  return count_text(static_cast<double>(entered) / process.seconds());
}

void add_process_table(std::vector<Line>& lines, const std::vector<Watched>& all,
                       std::size_t width) {
  std::vector<TableRow> rows;
  for (const Watched& process : all) {
    const Identity& identity = process.now->identity;
    const std::string job = identity.job.text();
    rows.push_back({{identity.process.rank < 0 ? "-" : std::to_string(identity.process.rank),
                     std::to_string(process.now->pid), process.now->command,
                     job.empty() ? "-" : output::shortened(job, width / 4),
                     process.worst ? process.worst->summary() : "ok"},
                    process.worst ? process.worst->emphasis() : Emphasis::none});
    if (!process.before) continue;
    Traffic sum;
    const std::vector<Device>& devices = process.now->snapshot->devices;
    for (std::size_t number = 0; number < devices.size(); ++number) {
      const Device* earlier = process.earlier_device(number);
      if (!earlier) continue;
      for (const PeerTraffic& peer : growth_of_peers(devices[number], *earlier))
        sum += peer.traffic;
    }
    const double seconds = process.seconds();
    Cells& cells = rows.back().cells;
    cells.insert(cells.end(), {size_text(static_cast<double>(sum.sent_bytes) / seconds),
                               size_text(static_cast<double>(sum.received_bytes) / seconds),
                               waiting_text(sum, seconds), collectives_text(process)});
  }
  add_table(lines,
            {"rank", "pid", "command", "job", "state", "sent/s", "recv/s", "waited/s", "colls/s"},
            rows, 5, width);
}

std::string efa_growth_text(const Watched& process, const RailTraffic& rail, std::size_t counter) {
  const EfaReading *now = process.now->efa_of(rail), *before = process.before->efa_of(rail);
  if (!now || !before || !now->values[counter] || !before->values[counter]) return "-";
  const std::uint64_t count = *now->values[counter];
  return count_text(static_cast<double>(count - std::min(count, *before->values[counter])));
}

// Calls `visit` for each device in use, with its process and its earlier reading or null.
void for_each_device(const std::vector<Watched>& all, const auto& visit) {
  for (const Watched& process : all) {
    if (!process.now->snapshot) continue;
    const std::vector<Device>& devices = process.now->snapshot->devices;
    for (std::size_t number = 0; number < devices.size(); ++number) {
      if (in_use(devices[number])) visit(process, devices[number], process.earlier_device(number));
    }
  }
}

void add_rail_table(std::vector<Line>& lines, const std::vector<Watched>& all, std::size_t width) {
  const bool on_efa =
      std::ranges::any_of(all, [](const Watched& one) { return !one.now->nics.empty(); });
  std::vector<TableRow> rows;
  for_each_device(all, [&](const Watched& process, const Device& device, const Device* earlier) {
    for (unsigned number = 0; number < device.rails.size(); ++number) {
      const RailTraffic& rail = device.rails[number];
      const RailState state = state_of(device, number);
      const bool on_standby = state == RailState::up && has_rail(device.failover.standby, number);
      const std::string nic = efa_nic_of(rail.name.text()).value_or(rail.name.text());
      rows.push_back({{process.name, formatted("rail {} {}", number, nic),
                       on_standby ? "standby" : name_of(state)},
                      emphasis_of(state)});
      if (!earlier) continue;
      Cells& cells = rows.back().cells;
      append_rates(cells, growth(rail.traffic, earlier->rails[number].traffic), process.seconds());
      if (!on_efa) continue;
      for (const std::size_t counter : {kEfaRetransmits, kEfaDrops})
        cells.push_back(efa_growth_text(process, rail, counter));
    }
  });
  std::ranges::stable_sort(rows, std::greater(), &TableRow::emphasis);
  Cells titles{"process", "rail", "state"};
  titles.insert(titles.end(), kRateTitles.begin(), kRateTitles.end());
  if (on_efa) titles.insert(titles.end(), {"retrans", "drops"});
  add_table(lines, titles, rows, 3, width);
}

void add_peer_table(std::vector<Line>& lines, const std::vector<Watched>& all, std::size_t width) {
  std::vector<TableRow> rows;
  for_each_device(all, [&](const Watched& process, const Device& device, const Device* earlier) {
    if (!earlier) return;
    const PeerNames names(*process.now->snapshot);
    std::vector<PeerTraffic> peers = growth_of_peers(device, *earlier);
    peers.resize(std::min(peers.size(), kPeersInTop));
    for (const PeerTraffic& peer : peers) {
      Cells cells{process.name, output::shortened("peer " + names(peer.name), width / 2)};
      append_rates(cells, peer.traffic, process.seconds());
      cells.push_back(waiting_text(peer.traffic, process.seconds()));
      rows.push_back({std::move(cells)});
    }
  });
  Cells titles{"process", "busiest peers"};
  titles.insert(titles.end(), kRateTitles.begin(), kRateTitles.end());
  titles.emplace_back("waited/s");
  add_table(lines, titles, rows, 2, width);
}

void add_stalls(std::vector<Line>& lines, const std::vector<Watched>& all, std::size_t width) {
  std::vector<Line> stalls;
  for_each_device(all, [&](const Watched& process, const Device& device, const Device*) {
    std::vector<Line> pending = pending_lines(device, PeerNames(*process.now->snapshot), kStallMs);
    if (pending.size() > kStallsInTop) {
      pending.resize(kStallsInTop);
      pending.push_back({"and more, which `weft stats` lists"});
    }
    for (const Line& line : pending)
      output::add_wrapped(stalls, {process.name + ": " + line.text, line.emphasis}, width);
  });
  if (stalls.empty()) return;
  lines.insert(lines.end(), {Line{}, Line{"stalled operations", Emphasis::heading}});
  lines.insert(lines.end(), stalls.begin(), stalls.end());
}

// Appends the troubles in at most `room` lines, which must be two or more.
void add_trouble_lines(std::vector<Line>& lines, const std::vector<Trouble>& troubles,
                       const std::vector<Watched>& all, std::size_t room) {
  const std::size_t shown = troubles.size() <= room ? troubles.size() : room - 1;
  for (std::size_t i = 0; i < shown; ++i) {
    const Trouble& trouble = troubles[i];
    const Watched& process = *std::ranges::find(all, trouble.process, &Watched::now);
    lines.push_back({process.name + ' ' + trouble.text, trouble.emphasis()});
  }
  if (shown < troubles.size())
    lines.push_back({formatted("and {} more, which `weft stats` lists", troubles.size() - shown)});
}

}  // namespace

std::vector<Line> top_lines(const Report& now, const Report& before, output::Area area) {
  const std::vector<Trouble> troubles = find_troubles(now);
  const std::vector<Watched> all = pair_up(now, before, troubles);
  const auto troubled = std::ranges::count_if(all, [](const Watched& one) { return one.worst; });
  std::vector<Line> lines{{formatted("Weft on {}: {} process{}, {} in trouble",
                                     output::shortened(now.hosts.begin()->first, area.columns / 2),
                                     all.size(), all.size() == 1 ? "" : "es", troubled),
                           Emphasis::heading}};
  std::vector<Line> rest;
  if (all.empty()) rest.push_back({kNoProcess});
  add_process_table(rest, all, area.columns);
  for (const std::string& note : unseen_notes(now)) output::add_wrapped(rest, {note}, area.columns);
  const std::size_t taken = lines.size() + rest.size();
  add_trouble_lines(lines, troubles, all, std::max(area.rows, taken + 2) - taken);
  lines.insert(lines.end(), rest.begin(), rest.end());
  add_rail_table(lines, all, area.columns);
  add_peer_table(lines, all, area.columns);
  add_stalls(lines, all, area.columns);
  return lines;
}

}  // namespace weft::tool::stats
