#include "daemon/report/advice.hpp"

#include "daemon/control/sizes.hpp"
#include "daemon/control/times.hpp"

namespace cistern {
namespace {

// Of the job's time.
constexpr double kTolerableStall = 0.05;
constexpr double kFullCache = 0.85;
constexpr uint64_t kNotableBytes = uint64_t{32} << 20U;
constexpr uint64_t kEnoughReads = 20;

class Adviser {
 public:
  explicit Adviser(const Json& summary)
      : summary_(summary), checkpoints_(summary.at("checkpoints").at("latest")) {}

  Json run() {
    on_hold();
    on_drain_times();
    on_overflow();
    on_stalls();
    on_cache();
    on_peers();
    return std::move(advice_);
  }

 private:
  void add(const std::string& finding, const std::string& remedy) {
    advice_.push_back({{"finding", finding}, {"remedy", remedy}});
  }

  [[nodiscard]] uint64_t total(const char* group, const char* key) const {
    uint64_t sum = 0;
    for (const Json& node : summary_.at("nodes")) sum += node.at(group).value(key, uint64_t{0});
    return sum;
  }

  // Of the last few, since the job may have changed; 0 if none has the figure.
  [[nodiscard]] double usual(const char* key) const {
    constexpr size_t kFew = 5;
    std::vector<double> figures;
    for (auto item = checkpoints_.rbegin(); item != checkpoints_.rend() && figures.size() < kFew; ++item) {
      if (item->at(key).is_number()) figures.push_back(item->at(key));
    }
    std::ranges::sort(figures);
    return figures.empty() ? 0 : figures[figures.size() / 2];
  }

  void on_hold() {
    if (const Json& error = summary_.at("drain").at("error"); error.is_string())
      add("The drain is held up: " + error.get<std::string>() + ".",
          "Nothing that came later reaches the backing store until that is mended.");
  }

  void on_drain_times() {
    const Json& drain = summary_.at("drain");
    const double target = drain.at("overlap_target");
    const Json& period = summary_.at("checkpoints").at("last_period_seconds");
    if (period.is_null()) return;
    const auto late =
        std::ranges::count_if(checkpoints_, [](const Json& item) { return item.at("late") == true; });

    const auto needed = static_cast<uint64_t>(usual("bytes") / (target * period.get<double>()));
    const Json& limit = drain.at("limit_bytes_per_second");
    const std::string remedy =
        fmt::format("To drain within {:g}% of the interval, the job needs {}/s from the backing store. {}",
                    100 * target, format_size(needed),
                    limit.is_number() && limit.get<uint64_t>() < needed
                        ? "Raise --drain-limit, which is below that."
                        : "If the store has less to give, save less often, or save less.");
    if (late > 0) {
      add(fmt::format("{} of {} checkpoints had not drained when the next began.", late, checkpoints_.size()),
          remedy);
    } else if (usual("overlap") > target) {
      add(fmt::format("A checkpoint takes {} to drain, which is {:.0f}% of the interval.",
                      format_span(usual("drain_seconds")), 100 * usual("overlap")),
          remedy);
    } else if (drain.at("copies") == 1 && summary_.at("nodes").size() > 1) {
      add("Checkpoints were on one node each, so they drained at full speed.",
          "With --copies 2 they outlast a lost node, and the drain spares the backing store.");
    }
  }

  void on_overflow() {
    const uint64_t to_peers = total("overflow", "peer_bytes");
    const uint64_t to_store = total("overflow", "backing_bytes");
    if (to_peers + to_store == 0) return;
    add(fmt::format("Writes found a cache full and had to wait: {} went to other nodes, and {} to "
                    "the backing store.",
                    format_size(to_peers), format_size(to_store)),
        "Give --cache more room; the command \"cistern estimate\" says how much a checkpoint needs.");
  }

  void on_stalls() {
    const Json& period = summary_.at("checkpoints").at("last_period_seconds");
    if (period.is_null() || checkpoints_.empty()) return;
    const double stall = usual("stall_seconds");
    if (stall < kTolerableStall * period.get<double>()) return;
    add(fmt::format("Writing a checkpoint takes {}, which is {:.0f}% of the interval.", format_span(stall),
                    100 * stall / period.get<double>()),
        "If training waits for that, save less often, from more nodes at once, or in the background.");
  }

  void on_cache() {
    const uint64_t from_store = total("read_bytes", "backing");
    const uint64_t cached = total("cache", "home_bytes") + total("cache", "copy_bytes");
    const uint64_t used = cached + total("cache", "written_bytes") + total("cache", "partner_bytes");
    const bool is_full =
        static_cast<double>(used) > kFullCache * static_cast<double>(total("cache", "capacity_bytes"));
    const auto lasts = [](const Json& node) {
      return node.at("cache").at("tiers").at(0).at("lasts") == true;
    };
    if (from_store < kNotableBytes) return;
    if (is_full && from_store > cached + cached / 4) {
      add(fmt::format("The caches are full with {} of data, and {} was read from the backing store.",
                      format_size(cached), format_size(from_store)),
          "If the job reads its data more than once, give --cache more room or a further device, or use more "
          "nodes.");
    } else if (std::ranges::none_of(summary_.at("nodes"), lasts)) {
      add(fmt::format("{} was read from the backing store into caches that end with the job.",
                      format_size(from_store)),
          "Name a folder that stays with --cache, and the next job on these nodes starts with that data.");
    }
  }

  void on_peers() {
    const Json& peer = summary_.at("latency").at("peer");
    const Json& store = summary_.at("latency").at("backing");
    if (peer.is_null() || store.is_null() || peer.at("reads") < kEnoughReads ||
        store.at("reads") < kEnoughReads)
      return;
    const double of_peers = peer.at("median_seconds");
    const double of_store = store.at("median_seconds");
    if (of_peers < 2 * of_store) return;
    add(fmt::format("A read from another node took {} over {}, and one from the backing store {}.",
                    format_span(of_peers), summary_.at("nodes").at(0).value("transport", ""),
                    format_span(of_store)),
        "Name the fast network with --listen, such as ib0, and leave the daemon some CPUs.");
  }

  const Json& summary_;
  const Json& checkpoints_;
  Json advice_ = Json::array();
};

}  // namespace

Json advise(const Json& summary) { return Adviser(summary).run(); }

}  // namespace cistern
