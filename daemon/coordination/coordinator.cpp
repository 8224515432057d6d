#include "daemon/coordination/coordinator.hpp"

#include <cmath>

#include "daemon/coordination/stream_budget.hpp"
#include "daemon/coordination/turns.hpp"
#include "fs/drain/plan/burst_cutter.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::daemon {
namespace {

constexpr Duration kCoordinatorTick = 50ms;
// Only those that drain or are about to need news soon.
constexpr Duration kBriskExchange = 150ms;
constexpr Duration kCalmExchange = 1s;

constexpr size_t kMaxCurvePoints = 32;

}  // namespace

Coordinator::Coordinator(Term& term, UploadScheduler& scheduler, const Pacer& pacer, BlockingPool& pool,
                         const std::string& directory, const std::string& job, double overlap)
    : term_(term),
      scheduler_(scheduler),
      pacer_(pacer),
      pool_(pool),
      board_(directory, directory.empty() ? "" : fmt::format("{:016x}", random_number())),
      overlap_(overlap),
      own_{.job = printable(job), .name = board_.name()},
      exchanged_(term.loop()) {
  if (directory.empty()) return;
  scheduler.allot({.streams = 0});
  term.spawn([this] { return run(); });
}

Task<> Coordinator::run() {
  while (term_.is_active()) {
    if (requested_ && !scheduler_.has_uploads()) {
      measure();
      last_request_ = {*std::exchange(requested_, std::nullopt), Clock::now()};
      term_.spawn([this] { return withdraw(); });
    }
    // A log's lines are not worth a turn.
    if (!requested_ && scheduler_.bytes_left() < CheckpointLog::kMinBytes) {
      scheduler_.allot({.streams = scheduler_.has_uploads() ? SIZE_MAX : 0});
      co_await scheduler_.changed().wait(scheduler_.has_uploads() ? kCoordinatorTick : kNoDeadline);
      continue;
    }
    if (!requested_) begin_request();
    measure();
    const Allotment allotment = decide();
    streams_in_use_ = std::min(allotment.streams, scheduler_.streams());
    if (std::exchange(own_.is_draining, allotment.streams > 0) != own_.is_draining) next_exchange_ = {};
    own_.is_on_trial = spare_.is_trying();
    scheduler_.allot(allotment);
    if (Clock::now() >= next_exchange_ && !std::exchange(is_at_board_, true))
      term_.spawn([this] { return exchange(); });
    co_await exchanged_.wait(kCoordinatorTick);
  }
}

void Coordinator::begin_request() {
  heard_ = Clock::now();
  // A checkpoint that is still being written keeps its place.
  requested_ = heard_ - last_request_.second < BurstCutter::kPause ? last_request_.first : heard_;
  const auto period = pacer_.period();
  own_.period_seconds = period.transform([](Duration found) { return std::max(1.0, in_seconds(found)); });
  deadline_ = *requested_ + (period ? to_duration(overlap_ * in_seconds(*period)) : kUsualDeadline);
  own_.is_draining = has_view_ = is_due_ = false;
  next_exchange_ = {};
  streams_in_use_ = 0;
  spare_.stand_down();
}

void Coordinator::measure() {
  const Instant now = Clock::now();
  const auto [then, before] = std::exchange(measured_, {now, scheduler_.uploaded_bytes()});
  if (streams_in_use_ > 0 && !scheduler_.allowed_rate())
    speed_.add(static_cast<double>(measured_.second - before), now - then);
  if (streams_in_use_ == 0) meter_.reset();
  meter_.note(measured_.second, now);
  own_.bytes_per_second = meter_.bytes_per_second();
  own_.bytes_left = scheduler_.bytes_left();
  own_.streams = scheduler_.streams();
  own_.store_bytes_per_second = spare_.store_speed(now);
  // A drain that is held to a rate says nothing of the store.
  if (steady_.second != streams_in_use_ || scheduler_.allowed_rate()) steady_ = {now, streams_in_use_};
  if (now - steady_.first < SpeedMeter::kWindow / 2 || own_.bytes_per_second == 0) return;
  if (own_.curve.size() < kMaxCurvePoints || own_.curve.contains(streams_in_use_))
    own_.curve[streams_in_use_] = own_.bytes_per_second;
}

bool Coordinator::has_turn() {
  const Place place = place_of(own_, others_, in_seconds(kBriskExchange));
  if (place != Place::kNext) spare_.stand_down();
  if (place != Place::kNext) return place == Place::kFirst;
  double speed = 0;
  double bytes = 0;

  for (const DrainRequest& other : others_) {
    spare_.hear(other.store_bytes_per_second, Clock::now());
    if (!other.is_draining) continue;
    speed += other.bytes_per_second;
    bytes += static_cast<double>(other.bytes_left);
  }
  return spare_.admits(own_.bytes_per_second, speed, bytes / std::max(1.0, speed), Clock::now());
}

Coordinator::Allotment Coordinator::decide() {
  const Instant now = Clock::now();
  const double speed = speed_.amount() > 0 ? speed_.per_second({}) : 0;
  // Once it has begun for that reason, it goes on.
  is_due_ = is_due_ || in_seconds(now - *requested_) >=
                           longest_wait(in_seconds(deadline_ - *requested_), own_.bytes_left, speed);
  const bool is_contended = has_view_ && !others_.empty();
  if (pacer_.is_pressed() || is_due_ || now - heard_ > RequestBoard::kExpiry) {
    spare_.stand_down();
    return {.is_contended = is_contended};
  }
  if (!has_view_ || !has_turn()) return {0, is_contended};
  if (budgeted_) return {*budgeted_, is_contended};
  const double streams = std::round(share_by_priority(own_, others_) * static_cast<double>(own_.streams));
  return {streams < static_cast<double>(own_.streams) ? std::max<size_t>(1, static_cast<size_t>(streams))
                                                      : SIZE_MAX,
          is_contended};
}

std::optional<uint64_t> Coordinator::budgeted_streams(const DrainRequest& own,
                                                      const RequestBoard::View& view) {
  if (view.budget.value_or(0) == 0) return std::nullopt;
  std::vector jobs{own};
  std::ranges::copy_if(view.others, std::back_inserter(jobs), &DrainRequest::is_draining);
  std::ranges::sort(jobs, {}, &DrainRequest::name);
  return divide_streams(jobs, *view.budget)
      .at(std::ranges::find(jobs, own.name, &DrainRequest::name) - jobs.begin());
}

Task<> Coordinator::exchange() {
  const Instant began = Clock::now();
  const auto by_own_clock = [](Instant moment) { return in_seconds(moment.time_since_epoch()); };
  const double requested = by_own_clock(requested_.value_or(began));
  DrainRequest own = own_;
  std::optional<double> offset = clock_offset_;
  std::optional<uint64_t> budgeted;
  const auto view =
      co_await pool_.run([&, deadline = by_own_clock(deadline_)]() -> Result<RequestBoard::View> {
        if (!offset) {
          own.requested_at = std::numeric_limits<double>::max();
          LET(const double then, board_.post(own));
          offset = then - by_own_clock(Clock::now());
        }
        own.requested_at = requested + *offset;
        own.deadline = deadline + *offset;
        LET(const double now, board_.post(own));
        LET(RequestBoard::View found, board_.read(now));
        budgeted = budgeted_streams(own, found);
        return found;
      });
  clock_offset_ = offset;
  own_.requested_at = own.requested_at;
  budgeted_ = budgeted;
  others_ = view ? view->others : std::vector<DrainRequest>();
  has_view_ = true;
  heard_ = Clock::now();
  // The store would be idle while the next in line hears nothing. The others spare a slow one.
  const bool is_brisk = !others_.empty() && place_of(own_, others_, 0) != Place::kLater;
  next_exchange_ =
      heard_ + (is_brisk ? kBriskExchange
                         : std::clamp<Duration>(4 * (heard_ - began), kCalmExchange / 2, 2 * kCalmExchange));
  if (own.is_draining != own_.is_draining) next_exchange_ = {};
  is_at_board_ = false;
  exchanged_.notify_all();

  const std::string name = printable(board_.directory().native());
  Alerts& alerts = term_.cluster().alerts();
  if (!view) {
    alerts.raise(Alerts::Kind::kCoordination,
                 fmt::format("can't use {} for --coordinate: {}; the job drains without regard to others",
                             name, view.error().text()));
  } else if (!view->budget) {
    alerts.raise(Alerts::Kind::kCoordination,
                 fmt::format("the budget in {}/streams is ignored: {}", name, view->budget.error().text()));
  } else {
    alerts.withdraw(Alerts::Kind::kCoordination);
  }
}

Task<> Coordinator::withdraw() {
  co_await exchanged_.wait_until([this] { return !is_at_board_; });
  if (requested_) co_return;
  is_at_board_ = true;
  co_await pool_.run([this] { board_.withdraw(); });
  is_at_board_ = false;
  exchanged_.notify_all();
}

}  // namespace cistern::daemon
