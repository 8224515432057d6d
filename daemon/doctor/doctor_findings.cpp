#include "daemon/doctor/doctor_findings.hpp"

#include <fmt/ranges.h>

#include "daemon/ipc/channel.hpp"

namespace cistern::daemon {
namespace {

constexpr std::array kLevelNames{"ok", "note", "problem"};
constexpr size_t kMaxHostsShown = 4;
constexpr size_t kMaxVariantsShown = 4;

using Hosts = std::set<std::string>;

std::string list_hosts(const Hosts& hosts) {
  const std::vector shown(hosts.begin(), std::ranges::next(hosts.begin(), kMaxHostsShown, hosts.end()));
  const size_t more = hosts.size() - shown.size();
  return fmt::format("{}{}", fmt::join(shown, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

// Of one check, level and remedy. The slowest transfers come first.
std::string describe_alike(const std::vector<const Finding*>& alike, const Hosts& all_hosts) {
  std::map<std::pair<double, std::string>, Hosts> variants;
  for (const Finding* finding : alike)
    variants[{finding->bytes_per_second(), finding->text()}].insert(finding->host());
  const Finding& first = *alike.front();
  std::string text;
  for (size_t shown = 0; const auto& [variant, hosts] : variants) {
    if (shown++ == kMaxVariantsShown) {
      text += fmt::format("{:<23} and {} more like those; --json has all\n", "",
                          variants.size() - kMaxVariantsShown);
      break;
    }
    text += fmt::format("{:<8} {:<14} {}{}\n", kLevelNames.at(first.level()), first.check(),
                        hosts == all_hosts ? "" : list_hosts(hosts) + ": ", variant.second);
  }
  return first.remedy().empty() ? text : text + fmt::format("{:<23} remedy: {}\n", "", first.remedy());
}

}  // namespace

Finding& FindingList::add(std::string_view check, Finding::Level level, const std::string& text,
                          std::string_view remedy) {
  Finding& finding = *findings_.add_items();
  finding.set_check(std::string(check));
  finding.set_level(level);
  finding.set_text(text);
  finding.set_remedy(std::string(remedy));
  finding.set_host(printable(host_name()));
  return finding;
}

void FindingList::add(std::string_view check, Finding::Level level, const Error& error) {
  const std::string text = error.text();
  const size_t end = text.rfind("; ");
  add(check, level, text.substr(0, end), end == std::string::npos ? "mend that" : text.substr(end + 2));
}

void FindingList::set_rank(uint32_t rank) {
  for (Finding& finding : *findings_.mutable_items()) finding.set_rank(rank);
}

bool FindingList::has_problems() const {
  return std::ranges::count(findings_.items(), Finding::PROBLEM, &Finding::level) > 0;
}

std::string FindingList::as_text() const {
  Hosts hosts;
  std::vector<std::string> checks;
  std::map<std::tuple<size_t, int, std::string>, std::vector<const Finding*>> groups;
  for (const Finding& finding : findings_.items()) {
    hosts.insert(finding.host());
    const size_t place = std::ranges::find(checks, finding.check()) - checks.begin();
    if (place == checks.size()) checks.push_back(finding.check());
    groups[{place, -finding.level(), finding.remedy()}].push_back(&finding);
  }
  std::string text = fmt::format("on {}:\n", list_hosts(hosts));
  for (const auto& [key, alike] : groups) text += describe_alike(alike, hosts);
  return text;
}

std::string FindingList::as_json() const {
  Json all = Json::array();
  for (const Finding& finding : findings_.items()) {
    Json& item = all.emplace_back(Json{{"check", finding.check()},
                                       {"level", kLevelNames.at(finding.level())},
                                       {"finding", finding.text()},
                                       {"remedy", finding.remedy().empty() ? Json() : Json(finding.remedy())},
                                       {"host", finding.host()},
                                       {"rank", finding.rank()}});
    if (finding.transport().empty()) continue;
    item["transport"] = finding.transport();
    item["bytes_per_second"] = static_cast<uint64_t>(finding.bytes_per_second());
  }
  return to_line(all);
}

}  // namespace cistern::daemon
