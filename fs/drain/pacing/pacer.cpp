#include "fs/drain/pacing/pacer.hpp"

#include <spdlog/spdlog.h>

#include "meta/model/layout.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kPacerTick = 100ms;
// Those who wait ask again twice a second.
constexpr Duration kHasteLasts = 1500ms;
// The rest of the time that the user allows is for the last writes, their syncs, and a store that wavers.
constexpr double kShareOfOverlap = 0.8;
// A copy that is on its way counts, unless it takes this much longer than twice the stall.
constexpr Duration kTimeoutForCopies = 2s;

FileTime to_wall_clock(Instant moment) { return file_time_now() + (moment - Clock::now()) / 1ns; }

}  // namespace

Pacer::Pacer(Term& term, const Journal& journal, const ReplicaMap& replicas, const PreemptionMode& preemption,
             UploadScheduler& scheduler, const DrainSettings& settings)
    : term_(term),
      cluster_(term.cluster()),
      journal_(journal),
      replicas_(replicas),
      preemption_(preemption),
      scheduler_(scheduler),
      settings_(settings) {}

void Pacer::note(const Record& record) {
  const uint64_t bytes = stored_bytes(record.patch());
  if (record.kind() != Record::WRITE || record.background() || bytes == 0) return;
  const Instant now = Clock::now();
  const Instant began = now - record.writing_time() * 1ns;
  const FileId file = id_of(record.entry());
  const bool is_further_file = open_files_.erase(file) == 0;
  if (!record.confirmed() && !record.flushed()) open_files_.insert(file);
  last_write_ = now;
  period_detector_.note_write(began, now, bytes);
  if (log_.note_version({record.seq(), file, Rank{record.origin()}, began, now, bytes, is_further_file}))
    set_deadline();
  if (!std::exchange(is_following_, true)) term_.spawn([this] { return follow(); });
}

void Pacer::hurry(Pacing::Haste reason) {
  reason_ = reason;
  hurried_until_ = Clock::now() + kHasteLasts;
  scheduler_.set_deadline(std::nullopt);
}

// The time of any before those two is long past.
std::optional<Checkpoint> Pacer::oldest_to_upload() const {
  for (Checkpoint& checkpoint : log_.latest(2)) {
    if (!checkpoint.is_uploaded()) return std::move(checkpoint);
  }
  return std::nullopt;
}

// The analysis may not have seen the latest checkpoint yet.
std::optional<PeriodEstimate> Pacer::current_estimate() const {
  auto estimate = period_detector_.estimate(Clock::now());
  if (!estimate) return std::nullopt;
  for (const Checkpoint& latest : log_.latest(1)) estimate->last = std::max(estimate->last, latest.began);
  return estimate;
}

Pacing::Haste Pacer::haste() const {
  const Instant now = Clock::now();
  if (preemption_.is_on()) return Pacing::ENDING;
  if (now < hurried_until_) return reason_;
  if (!period_detector_.estimate(now)) return Pacing::NO_PERIOD;
  return cluster_.epoch().config().copies() < 2 || lacks_copies() ? Pacing::ONE_COPY : Pacing::NONE;
}

bool Pacer::lacks_copies() const {
  if (cluster_.epoch().config().copies() < 2) return false;
  const auto oldest = oldest_to_upload();
  const bool may_be_copying =
      !oldest || Clock::now() < oldest->ended + 2 * oldest->stall() + kTimeoutForCopies;
  return cluster_.epoch().members_size() < 2 || replicas_.has_single_copies(may_be_copying);
}

bool Pacer::is_pressed() const {
  return preemption_.is_on() || Clock::now() < hurried_until_ || lacks_copies();
}

std::optional<Duration> Pacer::period() const {
  return period_detector_.estimate(Clock::now()).transform([](const PeriodEstimate& found) {
    return found.period;
  });
}

void Pacer::set_deadline() {
  const auto oldest = oldest_to_upload();
  const auto estimate = period_detector_.estimate(Clock::now());
  if (!oldest || !estimate || haste() != Pacing::NONE) return scheduler_.set_deadline(std::nullopt);
  // With a long stall and a large overlap, the next burst comes first.
  scheduler_.set_deadline(
      std::min(oldest->ended - kPacerTick +
                   to_duration(kShareOfOverlap * settings_.overlap * in_seconds(estimate->period)),
               oldest->began + to_duration(kShareOfOverlap * in_seconds(estimate->period))));
}

// Its directory, unless it is one file.
std::string Pacer::name_of(const Checkpoint& checkpoint) const {
  const auto file = journal_.object(checkpoint.largest_file);
  if (!file) return names_.contains(checkpoint.first) ? names_.at(checkpoint.first) : "";
  const bool by_directory = checkpoint.files > 1 && made_by_job(parent_of(*file));
  return journal_.describe(by_directory ? parent_of(*file) : checkpoint.largest_file);
}

void Pacer::note_published() {
  const Records& pending = journal_.pending();
  const auto have_drained = [&](Seq first, Seq last) {
    return std::ranges::all_of(pending.between(first - 1, last), &Record::background);
  };
  log_.note_published(have_drained, Clock::now());
  for (const Checkpoint& checkpoint : log_.latest(CheckpointLog::kMaxParts)) {
    if (checkpoint.published && !names_.contains(checkpoint.first))
      names_[checkpoint.first] = name_of(checkpoint);
  }
  while (names_.size() > CheckpointLog::kMaxParts) names_.erase(names_.begin());
}

bool Pacer::is_behind() const {
  return period_detector_.estimate(Clock::now()) && std::ranges::any_of(log_.latest(2), &Checkpoint::is_late);
}

Task<> Pacer::follow() {
  for (Instant next_analysis; term_.is_active();) {
    co_await cluster_.loop().sleep(kPacerTick);
    const Instant now = Clock::now();
    const bool is_quiet = now - last_write_ > log_.pause();
    if (now >= next_analysis || is_quiet) {
      period_detector_.analyse();
      next_analysis = now + 200 * (Clock::now() - now);
    }
    if (const auto estimate = period_detector_.estimate(now)) {
      log_.go_by(*estimate);
      last_period_ = estimate->period;
    }
    set_deadline();
    announce();
    if (is_quiet && !oldest_to_upload()) break;
  }
  open_files_.clear();
  is_following_ = false;
}

// Once for each checkpoint.
void Pacer::announce() {
  const auto estimate = current_estimate();
  const std::vector<Checkpoint> latest = log_.latest(2);
  if (!estimate || latest.empty()) return;
  const Seq first = latest.back().first;
  const Checkpoint& previous = latest.front();
  if (previous.is_late() && std::exchange(warned_, first) != first)
    spdlog::warn("the drain has fallen behind: {} was not uploaded when the next checkpoint began",
                 name_of(previous));
  if (Clock::now() - latest.back().ended <= log_.pause() || std::exchange(forecast_, first) == first) return;
  term_.spawn(
      [this, estimate = *estimate, stall = latest.back().stall()] { return send_forecast(estimate, stall); });
}

Task<> Pacer::send_forecast(PeriodEstimate estimate, Duration stall) {
  CheckpointLog::Size size = log_.expected_size();
  const Epoch& epoch = cluster_.epoch();
  const uint32_t members = std::max(1, epoch.members_size());
  const uint64_t copies = size.bytes / members * (std::min(epoch.config().copies(), members) - 1);
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    Forecast forecast;
    forecast.set_period(estimate.period / 1ns);
    forecast.set_begins_in((estimate.next() - Clock::now()) / 1ns);
    forecast.set_stall(stall / 1ns);
    forecast.set_bytes(size.bytes_by_rank[rank] + copies);
    std::ignore = co_await cluster_.call(rank, forecast, cluster_.peer_timeout());
  });
}

Pacing Pacer::report(size_t most) const {
  Pacing pacing;
  const auto estimate = current_estimate();
  if (estimate) {
    pacing.set_period_seconds(in_seconds(estimate->period));
    pacing.set_confidence(estimate->confidence);
    pacing.set_next_burst(to_wall_clock(estimate->next()));
  }
  pacing.set_haste(haste());
  pacing.set_overlap(settings_.overlap);
  if (settings_.limit) pacing.set_limit(*settings_.limit);
  pacing.set_streams(scheduler_.allotted_streams());
  pacing.set_is_behind(is_behind());
  pacing.set_awaits_turn(scheduler_.awaits_turn());
  if (const auto rate = scheduler_.allowed_rate(); rate && scheduler_.pace().is_running())
    pacing.set_allowed_rate(*rate);
  if (last_period_) pacing.set_last_period_seconds(in_seconds(*last_period_));
  const std::vector<Checkpoint> latest = log_.latest(most);
  pacing.set_count(log_.count());
  for (uint64_t number = pacing.count() - latest.size(); const Checkpoint& checkpoint : latest) {
    Pacing::Item& item = *pacing.add_checkpoints();
    item.set_number(++number);
    item.set_name(name_of(checkpoint));
    item.set_files(checkpoint.files);
    item.set_bytes(checkpoint.bytes);
    item.set_began(to_wall_clock(checkpoint.began));
    item.set_stall_seconds(in_seconds(checkpoint.stall()));
    item.set_is_uploaded(checkpoint.is_uploaded());
    item.set_is_late(checkpoint.is_late());
    if (checkpoint.published) item.set_published(to_wall_clock(*checkpoint.published));
    const auto drain_time = checkpoint.drain_time();
    if (drain_time) item.set_drain_seconds(in_seconds(*drain_time));
    const auto interval = checkpoint.interval ? checkpoint.interval : last_period_;
    if (drain_time && interval) item.set_overlap(in_seconds(*drain_time) / in_seconds(*interval));
  }
  return pacing;
}

}  // namespace cistern::fs
