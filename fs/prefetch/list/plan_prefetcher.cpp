#include "fs/prefetch/list/plan_prefetcher.hpp"

#include <numeric>

namespace cistern::fs {
namespace {

constexpr size_t kLookupsAtOnce = 32;
constexpr size_t kMaxFound = 1024;
constexpr size_t kLoadsAtOnce = 64;
// What has no room on a disk is fetched into memory, this far ahead.
constexpr uint64_t kNearBytes = 16 * kChunkSize;
constexpr size_t kNearChunks = 512;

}  // namespace

struct PlanPrefetcher::Run {
  ListFinder finder;
  Loads loads;
  AsyncCondVar progressed;
  Progress progress;
  std::vector<PathHash> path_hashes;
  // With weights: the list's indices, the weightiest first.
  std::vector<uint32_t> by_weight;
  // By turn, the files that have been looked up and await theirs.
  std::map<size_t, Result<AncestorChain>> found;
  size_t lookups_begun = 0;
  size_t lookups_ended = 0;
  // The chunks between the readers and the prefetch: their file's index, and their size.
  std::deque<std::pair<size_t, uint64_t>> ahead;
  uint64_t bytes_ahead = 0;
  size_t parts = 0;
  bool has_met_full_cache = false;
  bool is_over = false;

  [[nodiscard]] size_t index_at(size_t turn) const { return by_weight.empty() ? turn : by_weight[turn]; }
};

Task<Misses> PlanPrefetcher::adopt(std::shared_ptr<const FileList> list) {
  const uint64_t adoption = ++adoptions_;
  const auto run =
      std::make_shared<Run>(ListFinder(mount_, list), Loads(mount_.loop), AsyncCondVar(mount_.loop),
                            Progress{list->size(), !list->weights().empty()});
  run->path_hashes = co_await run->finder.path_hashes();
  ReadPlan plan = co_await mount_.threads.run([&] {
    const std::vector<float>& weights = list->weights();
    run->by_weight.resize(weights.size());
    std::iota(run->by_weight.begin(), run->by_weight.end(), 0U);
    std::ranges::sort(run->by_weight, {}, [&](uint32_t index) { return std::pair(-weights[index], index); });
    return ReadPlan(run->path_hashes, weights);
  });
  if (adoption != adoptions_) co_return Misses();
  if (const auto last = std::exchange(run_, run)) {
    last->is_over = true;
    last->progressed.notify_all();
  }
  index_.set_plan(std::move(plan), shared_);
  for (size_t count = 0; count < kLookupsAtOnce; ++count)
    mount_.loop.spawn([this, run] { return look_up(run); });
  mount_.loop.spawn([this, run] { return carry_out(run); });
  const size_t first_files = std::min(kMaxFound, list->size());
  co_await run->progressed.wait_until([&] { return run->lookups_ended >= first_files || run->is_over; },
                                      250ms);
  co_return run->progress.misses;
}

std::optional<PlanPrefetcher::Progress> PlanPrefetcher::progress() const {
  return run_ && run_->progress.files > 0 ? std::optional(run_->progress) : std::nullopt;
}

bool PlanPrefetcher::is_past(size_t index) {
  return index_.with_plan([&](const ReadPlan& plan) { return plan.is_past(index); });
}

Task<> PlanPrefetcher::look_up(std::shared_ptr<Run> run) {
  while (!run->is_over && run->lookups_begun < run->progress.files) {
    if (run->lookups_begun >= run->progress.reached + kMaxFound) {
      co_await run->progressed.wait();
      continue;
    }
    const size_t turn = run->lookups_begun++;
    const size_t index = run->index_at(turn);
    Result<AncestorChain> file = fail(EALREADY);
    if (!is_past(index)) file = co_await run->finder.find_file(index);
    if (!file && file.error().code != EALREADY)
      run->progress.misses.add(run->finder.list(), index, file.error());
    if (const PathHash path_hash = file ? path_hash_of(*file) : run->path_hashes[index];
        path_hash != run->path_hashes[index] && !run->is_over)
      index_.with_plan([&](ReadPlan& plan) { plan.add_alias(path_hash, run->path_hashes[index]); });
    run->found.emplace(turn, std::move(file));
    ++run->lookups_ended;
    // Under a lease nothing above has to wait, and the loop has other work.
    if (turn == run->progress.reached || turn % 64 == 63) run->progressed.notify_all();
    if (turn % 64 == 63) co_await mount_.loop.sleep({});
  }
  run->progressed.notify_all();
}

Task<> PlanPrefetcher::carry_out(std::shared_ptr<Run> run) {
  for (size_t& turn = run->progress.reached; turn < run->progress.files; ++turn) {
    if (turn % (kMaxFound / 4) == 0) run->progressed.notify_all();
    while (!run->is_over && !run->found.contains(turn)) co_await run->progressed.wait();
    if (run->is_over) break;
    const Result<AncestorChain> file = std::move(run->found.extract(turn).mapped());
    if (!file) continue;
    const bool goes_on = co_await ChunkPrefetcher::for_each_part(
        file->links(0), [&](const ChunkRange& part) { return fetch(run, run->index_at(turn), *file, part); });
    if (!goes_on && run->progress.weighted) break;
  }
  if (run->progress.weighted) co_await put_right(run);
  run->is_over = true;
  run->progressed.notify_all();
  co_await run->loads.await_fewer_than(1);
}

// A chunk can't be evicted while it is being written, so loads that overlap may turn a weightier one away, or
// evict it. One at a time, they don't.
Task<> PlanPrefetcher::put_right(std::shared_ptr<Run> run) {
  co_await prefetcher_.await_arrivals();
  for (size_t turn = 0; run->has_met_full_cache && !run->is_over && turn < run->progress.files; ++turn) {
    const size_t index = run->index_at(turn);
    const Result<AncestorChain> file = co_await run->finder.find_file(index);
    if (turn % 64 == 63) co_await mount_.loop.sleep({});
    if (!file) continue;
    const bool goes_on =
        co_await ChunkPrefetcher::for_each_part(file->links(0), [&](const ChunkRange& part) -> Task<bool> {
          const bool has_room = co_await fetch(run, index, *file, part);
          co_await run->loads.await_fewer_than(1);
          co_return has_room;
        });
    if (!goes_on) break;
  }
}

bool PlanPrefetcher::is_near(Run& run) {
  const size_t cursor = index_.with_plan([](const ReadPlan& plan) { return plan.cursor(); });
  for (; !run.ahead.empty() && run.ahead.front().first < cursor; run.ahead.pop_front())
    run.bytes_ahead -= run.ahead.front().second;
  return run.bytes_ahead < kNearBytes && run.ahead.size() < kNearChunks;
}

// Returns false if the rest of the file is not to be fetched.
Task<bool> PlanPrefetcher::fetch(const std::shared_ptr<Run>& run, size_t index, const AncestorChain& file,
                                 const ChunkRange& part) {
  const FetchReason reason{FetchReason::Kind::kPlan};
  // In waves, so that a peer is asked for many at once.
  if (run->loads.running() >= kLoadsAtOnce) co_await run->loads.await_fewer_than(kLoadsAtOnce / 2);
  // What is cached takes no waiting, and the loop has other work.
  if (++run->parts % 128 == 0) co_await mount_.loop.sleep({});
  ChunkPrefetcher::Prospect prospect;
  for (Backoff backoff(1ms, 200ms);;) {
    if (run->is_over || is_past(index)) co_return false;
    prospect = co_await prefetcher_.examine(file, part, reason);
    if (prospect.state != ChunkPrefetcher::State::kNoRoom) break;
    run->has_met_full_cache = true;
    // With several nodes, a lighter chunk may have its home here, and so more right to the space.
    if (run->progress.weighted) co_return shared_;
    if (is_near(*run)) break;
    co_await mount_.loop.sleep(backoff.next());
  }
  if (!run->progress.weighted) {
    run->ahead.emplace_back(index, part.size);
    run->bytes_ahead += part.size;
  }
  if (prospect.state == ChunkPrefetcher::State::kHere) co_return true;
  run->loads.start([this, run, file, part, reason, prospect]() -> Task<> {
    const auto kept = co_await prefetcher_.load(file, part, reason);
    if (kept && !*kept) run->has_met_full_cache = true;
  });
  co_return true;
}

}  // namespace cistern::fs
