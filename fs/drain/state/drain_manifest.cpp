#include "fs/drain/state/drain_manifest.hpp"

#include <spdlog/spdlog.h>

#include "fs/drain/plan/burst_cutter.hpp"
#include "meta/journal/excerpt.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kManifestTick = 100ms;
// Making it holds up the loop, and the job directory takes no larger file.
constexpr size_t kMaxRecordsInManifest = 50'000;

}  // namespace

DrainManifest::DrainManifest(Term& term, Sequencer& sequencer, const Journal& journal,
                             const DrainProgress& progress, const Staging& staging,
                             const PreemptionMode& preemption, JobDirectory& directory, BlockingPool& pool,
                             bool is_wanted)
    : term_(term),
      sequencer_(sequencer),
      journal_(journal),
      progress_(progress),
      staging_(staging),
      preemption_(preemption),
      directory_(directory),
      pool_(pool),
      is_wanted_(is_wanted),
      turn_(term.loop(), 1),
      may_exist_(journal.last_seq() > 0) {
  if (is_wanted) term.spawn([this] { return follow(); });
}

// It is written in the pauses between bursts, so that it does not end in the middle of a checkpoint. Near the
// job's end there may be no further pause.
Task<> DrainManifest::follow() {
  Seq seen = 0;
  for (Instant quiet; term_.is_active();) {
    if (journal_.pending().empty()) co_await sequencer_.progressed().wait();
    bool goes_on = false;
    for (const Record& record : journal_.pending().after(std::exchange(seen, journal_.last_seq()))) {
      if (record.background()) continue;
      quiet = Clock::now() + BurstCutter::kPause;
      goes_on = goes_on || journal_.is_draining(parent_of(record.entry()));
    }
    const Instant began = Clock::now();
    if (preemption_.is_on() || began >= quiet) {
      co_await store();
    } else if (goes_on) {
      std::ignore = co_await withdraw();  // The burst tries again.
    }
    co_await term_.cluster().epoch_changed().wait(std::max(kManifestTick, 10 * (Clock::now() - began)));
  }
}

Task<> DrainManifest::store() {
  if (!is_wanted_) co_return;
  const auto turn = co_await turn_.acquire();
  const Records& pending = journal_.pending();
  if (!term_.holds_lease() || progress_.burst || progress_.is_giving_up() ||
      pending.size() > kMaxRecordsInManifest)
    co_return;
  const size_t uploads = staging_.staged_versions().size();
  const std::tuple state{journal_.last_seq(), pending.with(Records::Trait::kUnconfirmed).size(), uploads};
  if (uploads == 0 || state == stored_) co_return;
  StoredManifest manifest;
  manifest.set_format(kFormat);
  manifest.set_job(term_.cluster().epoch().job());
  *manifest.mutable_journal() = excerpt_for_drain(journal_);
  may_exist_ = true;
  const auto written =
      co_await pool_.run([&] { return directory_.write_manifest(manifest.SerializeAsString()); });
  if (written) stored_ = state;
  if (!written && std::exchange(is_writable_, false))
    spdlog::warn("a requeue will not find what has been uploaded: {}", written.error().text());
  is_writable_ = written.has_value();
}

Async<> DrainManifest::withdraw() {
  const auto turn = co_await turn_.acquire();
  stored_ = {};
  if (may_exist_) CO_TRY(co_await pool_.run([this] { return directory_.erase_manifest(); }));
  may_exist_ = false;
  co_return Result<>{};
}

}  // namespace cistern::fs
