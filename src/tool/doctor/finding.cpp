// Collects the findings of `weft doctor`, and writes them as text or JSON.
#include "tool/doctor/finding.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/format.h"
#include "common/text.h"
#include "tool/output/terminal.h"

namespace weft::tool::doctor {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<std::string_view, 3> kVerdicts{"ok", "warning", "failure"};

// Makes the Finding for a warning or a failure. The plugin's messages end in ". Remedy: ...". If
// `text` has such an ending, it is cut from the detail, and becomes the finding's remedy if
// `remedy` is empty.
Finding problem_from(const char* check, Verdict verdict, std::string_view text,
                     std::string_view remedy) {
  constexpr std::string_view kLead = ". Remedy: ";
  if (const std::size_t at = text.find(kLead); at != std::string_view::npos) {
    if (remedy.empty()) remedy = text.substr(at + kLead.size());
    text = text.substr(0, at);
  }
  return {check, verdict, std::string(text), std::string(remedy)};
}

}  // namespace

void Findings::warn(const char* check, std::string_view text, std::string_view remedy) {
  add(problem_from(check, Verdict::warning, text, remedy));
}

void Findings::fail(const char* check, std::string_view text, std::string_view remedy) {
  add(problem_from(check, Verdict::failure, text, remedy));
}

void Findings::add(Finding finding) {
  finding.detail = printable(finding.detail);
  finding.remedy = printable(finding.remedy);
  const auto same = std::ranges::find_if(all_, [&](const Finding& other) {
    return other.check == finding.check && other.detail == finding.detail;
  });
  if (same == all_.end()) return all_.push_back(std::move(finding));
  same->nodes.insert(same->nodes.end(), finding.nodes.begin(), finding.nodes.end());
}

std::size_t Findings::count(Verdict verdict) const {
  return std::ranges::count(all_, verdict, &Finding::verdict);
}

void Findings::merge(const std::string& json, const std::string& node) {
  const Json document = Json::parse(json);
  for (const Json& one : document.at("findings")) {
    const auto verdict =
        std::find(kVerdicts.begin(), kVerdicts.end() - 1, one.at("verdict").get<std::string>());
    add({one.at("check"),
         static_cast<Verdict>(verdict - kVerdicts.begin()),
         one.at("detail"),
         one.at("remedy"),
         {node}});
  }
}

std::string Findings::to_json() const {
  Json document{{"failures", count(Verdict::failure)},
                {"warnings", count(Verdict::warning)},
                {"findings", Json::array()},
                {"rates", Json::array()}};
  for (const Finding& one : all_) {
    document["findings"].push_back(
        {{"check", one.check},
         {"verdict", kVerdicts.at(static_cast<std::size_t>(one.verdict))},
         {"detail", one.detail},
         {"remedy", one.remedy},
         {"nodes", one.nodes}});
  }
  const auto rounded = [](std::optional<double> rate) {
    return rate ? Json(std::round(*rate * 10) / 10) : Json();
  };
  for (const NicRates& one : rates) {
    document["rates"].push_back({{"node", one.node},
                                 {"nic", one.nic},
                                 {"rail", one.rail},
                                 {"rated_mbps", one.rated},
                                 {"to_itself_mbps", rounded(one.to_itself)},
                                 {"sending_mbps", rounded(one.sending)},
                                 {"receiving_mbps", rounded(one.receiving)}});
  }
  return document.dump(2) + '\n';
}

std::string Findings::to_text(std::size_t nodes) const {
  using enum output::Colour;
  std::string text;
  for (const Finding& one : all_) {
    const auto level = static_cast<std::size_t>(one.verdict);
    const bool everywhere = one.nodes.empty() || one.nodes.size() == nodes;
    text += formatted("{}{:<15}{}{}\n",
                      output::coloured(formatted("{:<9}", kVerdicts.at(level)),
                                       std::array{green, yellow, red}.at(level)),
                      one.check, everywhere ? "" : formatted("on {}: ", joined(one.nodes, ", ")),
                      one.detail);
    if (!one.remedy.empty()) text += formatted("{:24}Remedy: {}\n", "", one.remedy);
  }
  return text + rate_table(rates) +
         formatted("{} failure(s) and {} warning(s), on {} node(s)\n", count(Verdict::failure),
                   count(Verdict::warning), nodes);
}

}  // namespace weft::tool::doctor
