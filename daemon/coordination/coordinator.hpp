#pragma once

#include "daemon/coordination/request_board.hpp"
#include "daemon/coordination/spare_capacity.hpp"
#include "daemon/coordination/speed_meter.hpp"
#include "fs/drain/pacing/pacer.hpp"
#include "transport/base/moving_rate.hpp"

namespace cistern::daemon {

// Holds the job's uploads back until it is its turn among the jobs that name the same directory. That is only
// advice: a job that is pressed, is at its deadline or can't use the directory goes at once.
class Coordinator {
 public:
  // That of a job with no period.
  static constexpr Duration kUsualDeadline = 5min;

  // It does nothing without a `directory`.
  Coordinator(Term& term, UploadScheduler& scheduler, const Pacer& pacer, BlockingPool& pool,
              const std::string& directory, const std::string& job, double overlap);

 private:
  using Allotment = UploadScheduler::Allotment;

  Task<> run();
  void begin_request();
  void measure();
  [[nodiscard]] Allotment decide();
  [[nodiscard]] bool has_turn();
  // These two go on beside `run`, since the store may hang.
  Task<> exchange();
  Task<> withdraw();
  // Blocks.
  [[nodiscard]] static std::optional<uint64_t> budgeted_streams(const DrainRequest& own,
                                                                const RequestBoard::View& view);

  Term& term_;
  UploadScheduler& scheduler_;
  const Pacer& pacer_;
  BlockingPool& pool_;
  const RequestBoard board_;
  const double overlap_;

  DrainRequest own_;
  // Empty while it has no request.
  std::optional<Instant> requested_;
  Instant deadline_;
  bool is_due_ = false;
  // When its last request began and ended.
  std::pair<Instant, Instant> last_request_;
  // What the store's clock shows at this one's zero.
  std::optional<double> clock_offset_;

  std::vector<DrainRequest> others_;
  std::optional<uint64_t> budgeted_;
  bool has_view_ = false;
  // When it last heard of the others, or else made its request.
  Instant heard_;
  Instant next_exchange_;
  bool is_at_board_ = false;
  AsyncCondVar exchanged_;

  SpareCapacity spare_;
  SpeedMeter meter_;
  // When it last measured, and the bytes uploaded by then.
  std::pair<Instant, uint64_t> measured_;
  // Since when it has had how many streams.
  std::pair<Instant, uint64_t> steady_;
  uint64_t streams_in_use_ = 0;
  // Over the time in which it has had streams and no rate to keep to.
  MovingRate speed_{1min};
};

}  // namespace cistern::daemon
