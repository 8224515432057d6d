#include "tools/cistern/bench/training.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "transport/base/time.hpp"

namespace cistern::cli::bench {
namespace {

// As PyTorch's loader does by default.
constexpr uint64_t kBatchesAheadPerReader = 2;

// Between the readers and the accelerator. It keeps only counts and times.
class Loader {
 public:
  Loader(const Shape& shape, Paths files) : shape_(shape), files_(std::move(files)) {}

  [[nodiscard]] uint64_t batches() const { return files_.size() * shape_.samples_per_file / shape_.batch; }

  void read() {
    for (size_t index = next_file_++; index < files_.size(); index = next_file_++) {
      uint64_t bytes = 0;
      auto outcome = read_file(files_[index], [&](size_t count) {
        const uint64_t before = std::exchange(bytes, bytes + count);
        deliver(bytes / shape_.sample_bytes - before / shape_.sample_bytes);
      });
      if (outcome && bytes != shape_.file_bytes())
        outcome = fail(EIO, "{} has changed its size", printable(files_[index].native()));
      if (!outcome) return end(std::move(outcome));
    }
  }

  // Returns when the next batch was complete.
  Result<Instant> take_batch() {
    std::unique_lock lock(mutex_);
    has_batch_.wait(lock, [&] { return outcome_ || taken_ < complete_at_.size(); });
    if (outcome_) TRY(*outcome_);
    has_room_.notify_all();
    return complete_at_[taken_++];
  }

  void end(Result<> outcome) {
    const std::scoped_lock lock(mutex_);
    if (!outcome_) outcome_ = std::move(outcome);
    next_file_ = files_.size();
    has_batch_.notify_all();
    has_room_.notify_all();
  }

 private:
  void deliver(uint64_t samples) {
    if (samples == 0) return;
    std::unique_lock lock(mutex_);
    samples_ += samples;
    if (complete_at_.size() < samples_ / shape_.batch) has_batch_.notify_one();
    complete_at_.resize(samples_ / shape_.batch, Clock::now());
    has_room_.wait(lock, [&] {
      return outcome_ || complete_at_.size() - taken_ < kBatchesAheadPerReader * shape_.readers;
    });
  }

  const Shape& shape_;
  const Paths files_;
  std::atomic<size_t> next_file_ = 0;
  std::mutex mutex_;
  std::condition_variable has_batch_;
  std::condition_variable has_room_;
  uint64_t samples_ = 0;
  std::vector<Instant> complete_at_;
  size_t taken_ = 0;
  std::optional<Result<>> outcome_;
};

// Steps are timed by the clock, so that oversleeping counts neither as work nor as waiting.
Result<double> compute(Loader& loader, Duration step) {
  LET(const Instant first_batch, loader.take_batch());
  Instant step_ends = first_batch + step;
  for (uint64_t batch = 1; batch < loader.batches(); ++batch) {
    TRY(sleep_until(step_ends));
    LET(const Instant complete, loader.take_batch());
    step_ends = std::max(step_ends, complete) + step;
  }
  return static_cast<double>(loader.batches() - 1) * (step / 1.0s) /
         ((step_ends - first_batch - step) / 1.0s);
}

}  // namespace

Result<double> train_one_epoch(const Shape& shape, Paths files) {
  std::ranges::shuffle(files, std::mt19937_64(std::random_device{}()));
  for (const auto& file : files) evict(file);
  Loader loader(shape, std::move(files));
  std::vector<std::jthread> readers;
  while (readers.size() < shape.readers) readers.emplace_back([&] { loader.read(); });
  auto utilisation = compute(loader, std::chrono::ceil<Duration>(shape.batch_seconds * 1.0s));
  loader.end({});
  return utilisation;
}

}  // namespace cistern::cli::bench
