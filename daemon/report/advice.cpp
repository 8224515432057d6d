#include "daemon/report/advice.hpp"

#include <algorithm>

#include "daemon/text/sizes.hpp"
#include "daemon/text/times.hpp"

namespace cistern::daemon {
namespace {

// Of the job's time.
constexpr double kTolerableStall = 0.05;
constexpr double kFullCache = 0.85;
constexpr uint64_t kNotableBytes = uint64_t{32} << 20U;
constexpr uint64_t kEnoughReads = 20;

class Adviser {
 public:
  explicit Adviser(const JobSummary& summary) : summary_(summary), checkpoints_(summary.checkpoints.latest) {}

  std::vector<Advice> run() {
    on_hold();
    on_drain_times();
    on_overflow();
    on_stalls();
    on_cache();
    on_peers();
    return std::move(advice_);
  }

 private:
  void add(const std::string& finding, const std::string& remedy) { advice_.push_back({finding, remedy}); }

  template <class Group>
  [[nodiscard]] uint64_t total(Group NodeSummary::* group, uint64_t Group::* figure) const {
    uint64_t sum = 0;
    for (const NodeSummary& node : summary_.nodes) sum += node.*group.*figure;
    return sum;
  }

  // Of the last few, since the job may have changed; 0 if none has the figure.
  template <class Figure>
  [[nodiscard]] double usual(Figure CheckpointStatus::* field) const {
    constexpr size_t kFew = 5;
    std::vector<double> figures;
    for (auto item = checkpoints_.rbegin(); item != checkpoints_.rend() && figures.size() < kFew; ++item) {
      if (const std::optional<double> figure = *item.*field) figures.push_back(*figure);
    }
    std::ranges::sort(figures);
    return figures.empty() ? 0 : figures[figures.size() / 2];
  }

  void on_hold() {
    if (const auto& error = summary_.drain.error; error.has_value())
      add("The drain is held up: " + *error + ".",
          "Nothing that came later reaches the backing store until that is mended.");
  }

  void on_drain_times() {
    const DrainSummary& drain = summary_.drain;
    const double target = drain.overlap_target;
    const auto& period = summary_.checkpoints.last_period_seconds;
    if (!period) return;
    const auto late = std::ranges::count_if(checkpoints_, &CheckpointStatus::late);

    const auto needed = static_cast<uint64_t>(usual(&CheckpointStatus::bytes) / (target * *period));
    const auto& limit = drain.limit_bytes_per_second;
    const std::string remedy =
        fmt::format("To drain within {:g}% of the interval, the job needs {}/s from the backing store. {}",
                    100 * target, format_size(needed),
                    limit.has_value() && static_cast<uint64_t>(*limit) < needed
                        ? "Raise --drain-limit, which is below that."
                        : "If the store has less to give, save less often, or save less.");
    if (late > 0) {
      add(fmt::format("{} of {} checkpoints had not drained when the next began.", late, checkpoints_.size()),
          remedy);
    } else if (usual(&CheckpointStatus::overlap) > target) {
      add(fmt::format("A checkpoint takes {} to drain, which is {:.0f}% of the interval.",
                      format_span(usual(&CheckpointStatus::drain_seconds)),
                      100 * usual(&CheckpointStatus::overlap)),
          remedy);
    } else if (drain.copies == 1 && summary_.nodes.size() > 1) {
      add("Checkpoints were on one node each, so they drained at full speed.",
          "With --copies 2 they outlast a lost node, and the drain spares the backing store.");
    }
  }

  void on_overflow() {
    const uint64_t to_peers = total(&NodeSummary::overflow, &OverflowStatus::peer_bytes);
    const uint64_t to_store = total(&NodeSummary::overflow, &OverflowStatus::backing_bytes);
    if (to_peers + to_store == 0) return;
    add(fmt::format("Writes found a cache full and had to wait: {} went to other nodes, and {} to "
                    "the backing store.",
                    format_size(to_peers), format_size(to_store)),
        "Give --cache more room; the command \"cistern estimate\" says how much a checkpoint needs.");
  }

  void on_stalls() {
    const auto& period = summary_.checkpoints.last_period_seconds;
    if (!period || checkpoints_.empty()) return;
    const double stall = usual(&CheckpointStatus::stall_seconds);
    if (stall < kTolerableStall * *period) return;
    add(fmt::format("Writing a checkpoint takes {}, which is {:.0f}% of the interval.", format_span(stall),
                    100 * stall / *period),
        "If training waits for that, save less often, from more nodes at once, or in the background.");
  }

  void on_cache() {
    const uint64_t from_store = summary_.read_bytes.backing;
    const uint64_t cached = total(&NodeSummary::cache, &CacheStatus::home_bytes) +
                            total(&NodeSummary::cache, &CacheStatus::copy_bytes);
    const uint64_t used = cached + total(&NodeSummary::cache, &CacheStatus::written_bytes) +
                          total(&NodeSummary::cache, &CacheStatus::partner_bytes);
    const bool is_full =
        static_cast<double>(used) >
        kFullCache * static_cast<double>(total(&NodeSummary::cache, &CacheStatus::capacity_bytes));
    const auto lasts = [](const NodeSummary& node) { return node.cache.tiers.at(0).lasts; };
    if (from_store < kNotableBytes) return;
    if (is_full && from_store > cached + cached / 4) {
      add(fmt::format("The caches are full with {} of data, and {} was read from the backing store.",
                      format_size(cached), format_size(from_store)),
          "If the job reads its data more than once, give --cache more room or a further device, or use more "
          "nodes.");
    } else if (std::ranges::none_of(summary_.nodes, lasts)) {
      add(fmt::format("{} was read from the backing store into caches that end with the job.",
                      format_size(from_store)),
          "Name a folder that stays with --cache, and the next job on these nodes starts with that data.");
    }
  }

  void on_peers() {
    const auto& peer = summary_.latency.peer;
    const auto& store = summary_.latency.backing;
    if (!peer || !store || peer->reads < kEnoughReads || store->reads < kEnoughReads) return;
    const double of_peers = peer->median_seconds;
    const double of_store = store->median_seconds;
    if (of_peers < 2 * of_store) return;
    add(fmt::format("A read from another node took {} over {}, and one from the backing store {}.",
                    format_span(of_peers), summary_.nodes.at(0).transport, format_span(of_store)),
        "Name the fast network with --listen, such as ib0, and leave the daemon some CPUs.");
  }

  const JobSummary& summary_;
  const std::vector<CheckpointStatus>& checkpoints_;
  std::vector<Advice> advice_;
};

}  // namespace

std::vector<Advice> advise(const JobSummary& summary) { return Adviser(summary).run(); }

}  // namespace cistern::daemon
