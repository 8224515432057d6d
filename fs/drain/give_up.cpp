#include "fs/drain/give_up.hpp"

#include <spdlog/spdlog.h>

#include "fs/drain/state/name_list.hpp"

namespace cistern::fs {
namespace {

// Logs them all.
std::string account_for(const std::set<std::string>& names, std::string_view fate) {
  for (const std::string& name : names) spdlog::warn("{}: {}", fate, name);
  return fmt::format("{} {}{}{}", names.size(), fate, names.empty() ? "" : ": ", list_names(names));
}

}  // namespace

Async<> GiveUp::run() {
  demands_.given_up = file_time_now();
  // If that can't be done, the drain stays as it is.
  const bool is_asked = demands_.user_gives_up;
  const LossReport so_far = planner_.assess(is_asked);
  CO_TRY(co_await rescue_.make_folder());
  CO_TRY(co_await rescue_.copy(so_far));
  const auto paused = co_await sequencer_.pause();
  // From here on the records no longer fit the store, so a successor must do nothing but finish this.
  CO_TRY(co_await log_.begin_giving_up());
  const Plan nothing;
  const Plan& burst = progress_.burst ? *progress_.burst : nothing;
  CO_TRY(co_await publisher_.undo_half_built(burst.steps));

  const LossReport losses = planner_.assess(is_asked);
  CO_TRY(co_await rescue_.copy(losses));
  CO_LET(const Salvage::GiveUpResult settlement,
         co_await salvage_.settle(!planner_.is_unattended() && (is_asked || !losses.is_unsynced_tail)));

  std::vector<Seq> records;
  for (const Record& record : journal_.pending().all()) {
    if (!settlement.kept.contains(record.seq())) records.push_back(record.seq());
  }
  demands_.sweep_wanted = true;
  progress_.enter(DrainPhase::kReverting);
  const auto retired = co_await runner_.retire(std::move(records), false);
  progress_.burst.reset();
  co_await staging_.discard_unneeded(nothing, UINT64_MAX);
  // What is in a directory goes before that does, or an open file would have a name that nothing leads to.
  std::multimap<size_t, DentryKey, std::greater<>> deepest_first;
  for (const DentryKey& place : settlement.outdated)
    deepest_first.emplace(journal_.path(place.first).size(), place);
  for (const auto& [depth, place] : deepest_first) {
    auto reverted = retired;
    if (reverted) reverted = co_await detector_.revert(place);
    for (Backoff backoff(100ms); !reverted && retired && term_.is_active() && backoff.total() < 30s;) {
      co_await cluster_.loop().sleep(backoff.next());
      reverted = co_await detector_.revert(place);
    }
    if (!reverted)
      spdlog::warn("the mount may show {} as it is not on the backing store: {}", printable(place.second),
                   reverted.error().text());
  }

  CO_TRY(retired);

  const std::string aside = settlement.set_aside.empty() ? "set aside" : "set aside in " + rescue_.folder();
  // Its message tells what has drained before.
  const std::string published =
      planner_.is_unattended() ? "" : fmt::format("{} published; ", settlement.published);
  progress_.settlement =
      fmt::format("{}; {}{}; {}; nothing on the backing store was replaced, moved or deleted",
                  account_for(settlement.lost, "lost"), published, account_for(settlement.set_aside, aside),
                  account_for(settlement.dropped, "with changes dropped"));
  spdlog::warn("gave up on undrained files: {}", progress_.settlement);
  rescue_.forget();
  progress_.clear_stall();
  co_return Result<>{};
}

}  // namespace cistern::fs
