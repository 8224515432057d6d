#include "daemon/admin/list_commands.hpp"

#include <charconv>

#include "daemon/admin/channel_io.hpp"
#include "daemon/lists/list_text.hpp"

namespace cistern::daemon {
namespace {

constexpr size_t kIndicesInALine = 8192;

bool add_lines(FileList& list, std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const size_t weight_start = line.find(' ') + 1;
    const size_t path_start = line.find(' ', weight_start) + 1;
    uint32_t number = 0;
    float weight = 0;
    if (weight_start == 0 || path_start == 0 || list.size() > kMaxListLines) return false;
    std::from_chars(line.begin(), line.end(), number);
    const bool has_weight =
        std::from_chars(line.begin() + weight_start, line.end(), weight).ec == std::errc();
    if (!list.add(from_printable(line.substr(path_start)), number,
                  has_weight ? std::optional(weight) : std::nullopt))
      return false;
  }
  return true;
}

Task<std::shared_ptr<FileList>> receive_list(Loop& loop, Channel& client) {
  auto list = std::make_shared<FileList>();
  for (;; co_await loop.sleep({})) {
    const Json line = co_await receive_line(loop, client);
    if (line.contains("end")) co_return list;
    if (!line.contains("list") || !line.at("list").is_string() ||
        !add_lines(*list, line.at("list").get_ref<const std::string&>()))
      co_return nullptr;
  }
}

std::string describe(const Misses& misses) {
  return misses.count <= 1 ? misses.first
                           : fmt::format("{}; and at least {} more like it", misses.first, misses.count - 1);
}

Outcome judge(const Misses& misses, size_t files) {
  if (files == 0 || misses.count < files) return {kDone, describe(misses)};
  return {kFailed,
          misses.first + "; none of the list's files is there, so check the folder at which its paths start"};
}

Json to_json(const Warmer::Tally& tally) {
  return {{"files", tally.files},
          {"bytes", tally.bytes},
          {"has_found_all", tally.has_found_all},
          {"wanted_bytes", tally.wanted_bytes},
          {"loaded_bytes", tally.loaded_bytes},
          {"present_bytes", tally.present_bytes},
          {"unfitting_bytes", tally.unfitting_bytes}};
}

Task<Outcome> warm(Node& node, Channel& client, std::shared_ptr<FileList> list, bool everywhere) {
  const Warmer::Progress progress = [&](const Warmer::Tally& tally) {
    Json line;
    line["progress"]["warm"] = to_json(tally);
    return client.offer(line);
  };
  Warmer::Tally tally;
  // What a lost node was to hold has other homes now.
  for (uint64_t epoch = 0;
       std::exchange(epoch, node.cluster.epoch().number()) != node.cluster.epoch().number();) {
    tally = co_await node.prefetch.warmer.warm(list, everywhere, progress);
    if (tally.misses.count == 0) break;
  }
  Json line;
  line["warmed"] = to_json(tally);
  co_await deliver(node.loop, client, std::move(line));
  co_return Outcome{tally.misses.count == 0 ? kDone : kFailed, describe(tally.misses)};
}

Task<Outcome> order(Node& node, Channel& client, std::shared_ptr<FileList> list) {
  const Orderer::Order order = co_await node.prefetch.orderer.order(list);
  for (std::span left(order.indices); !left.empty(); co_await node.loop.sleep({})) {
    const auto part = left.first(std::min(kIndicesInALine, left.size()));
    left = left.subspan(part.size());
    Json line;
    line["order"] = std::vector(part.begin(), part.end());
    if (!co_await deliver(node.loop, client, std::move(line))) break;
  }
  co_return judge(order.misses, list->size());
}

}  // namespace

Task<Outcome> answer_list_command(Node& node, Channel& client, Json request) {
  auto list = co_await receive_list(node.loop, client);
  if (!list) co_return Outcome{kWrongUsage, "the daemon can't read this list"};
  if (request["command"] == "warm")
    co_return co_await warm(node, client, std::move(list), request["everywhere"] == true);
  if (request["command"] == "order") co_return co_await order(node, client, std::move(list));
  const Misses misses = co_await node.prefetch.planner.adopt(list);
  co_return judge(misses, list->size());
}

}  // namespace cistern::daemon
