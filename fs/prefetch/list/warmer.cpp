#include "fs/prefetch/list/warmer.hpp"

#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kWalkers = 32;
constexpr int kRequestRanges = 64;
constexpr uint64_t kRequestBytes = 8 * kChunkSize;
constexpr size_t kRequestsForANode = 4;
constexpr size_t kRememberedCommands = 64;

}  // namespace

struct Warmer::WarmJob {
  struct Gathered {
    Warm request;
    // For each range, the list's index that led to it.
    std::vector<size_t> indices;
    uint64_t bytes = 0;
  };

  ListFinder finder;
  bool everywhere;
  Loads requests;
  uint64_t command = random_number();
  Tally tally;
  std::map<Rank, Gathered> gathered;
  bool is_cancelled = false;

  // Names a file below a listed folder.
  void fail_at(size_t index, const AncestorChain& object, const Error& error) {
    const std::string& name = object.links(0).name();
    const bool is_listed = finder.list().name(index) == name;
    tally.misses.add(finder.list(), index,
                     is_listed ? error : Error{error.code, printable(name) + ": " + error.text()});
  }
};

Warmer::Warmer(Cluster& cluster, const ListFinder::Mount& mount, ChunkIndex& index,
               ChunkPrefetcher& prefetcher)
    : cluster_(cluster), mount_(mount), index_(index), prefetcher_(prefetcher) {
  cluster.rpc().serve(this, &Warmer::on_warm);
}

Task<Warmer::Tally> Warmer::warm(std::shared_ptr<const FileList> list, bool everywhere, Progress progress) {
  Loop& loop = cluster_.loop();
  WarmJob job{ListFinder(mount_, list), everywhere, Loads(loop)};
  AsyncCondVar ended(loop);
  bool has_ended = false;
  loop.spawn([&]() -> Task<> {
    const size_t width_below = std::max<size_t>(kWalkers / std::max<size_t>(list->size(), 1), 1);
    std::ignore = co_await for_each_concurrently(loop, list->size(), kWalkers, [&](size_t index) -> Async<> {
      if (index % 64 == 63) co_await loop.sleep({});
      auto object = co_await job.finder.find(index);
      if (!object) job.tally.misses.add(*list, index, object.error());
      if (object) co_await add(job, index, std::move(*object), width_below);
      co_return job.is_cancelled ? fail(ECANCELED) : Result<>{};
    });
    job.tally.has_found_all = true;
    while (!job.gathered.empty()) co_await dispatch(job, job.gathered.begin()->first);
    co_await job.requests.await_fewer_than(1);
    has_ended = true;
    ended.notify_all();
  });
  while (!has_ended) {
    co_await ended.wait(250ms);
    job.is_cancelled = job.is_cancelled || !progress(job.tally);
    // A slow walk must not leave the nodes idle.
    while (job.requests.running() == 0 && !job.gathered.empty())
      co_await dispatch(job, job.gathered.begin()->first);
  }
  co_await job.requests.await_fewer_than(1);
  co_return job.tally;
}

Task<> Warmer::add(WarmJob& job, size_t index, AncestorChain object, size_t width) {
  const Entry& entry = object.links(0);
  if (is_directory(entry)) co_return co_await add_folder(job, index, object, width);
  if (S_ISLNK(entry.mode())) {
    // As in a model's snapshot. One to a folder could lead in a circle.
    AncestorChain folder = object;
    folder.mutable_links()->erase(folder.links().begin());
    auto target = co_await job.finder.follow(std::move(folder), entry.name());
    if (target && is_file(target->links(0))) co_await add(job, index, std::move(*target), width);
  }
  if (!is_file(entry)) co_return;
  ++job.tally.files;
  co_await ChunkPrefetcher::for_each_part(entry, [&](const ChunkRange& part) -> Task<bool> {
    // What the job has written is at its writer's.
    const bool is_written = part.kind == ChunkRange::Kind::kExtent && cluster_.is_member(part.source.holder);
    const Rank home =
        is_written ? part.source.holder : chunk_home_of(cluster_.epoch(), hash_of(part.chunk()));
    WarmJob::Gathered& gathered = job.gathered[home];
    Warm::Range& range = *gathered.request.add_ranges();
    *range.mutable_file() = object;
    range.set_offset(part.offset);
    range.set_size(part.size);
    gathered.indices.push_back(index);
    gathered.bytes += part.size;
    job.tally.bytes += part.size;
    job.tally.wanted_bytes += part.size * (job.everywhere ? cluster_.epoch().members_size() : 1);
    if (gathered.request.ranges_size() >= kRequestRanges || gathered.bytes >= kRequestBytes)
      co_await dispatch(job, home);
    co_return !job.is_cancelled;
  });
}

Task<> Warmer::add_folder(WarmJob& job, size_t index, const AncestorChain& folder, size_t width) {
  const auto walked = co_await for_each_page(mount_.names, folder, [&](const std::vector<Entry>& page) {
    const size_t folders = std::max<size_t>(std::ranges::count_if(page, is_directory), 1);
    return for_each_concurrently(
        cluster_.loop(), page.size(), std::min(width, folders), [&, folders](size_t place) -> Async<> {
          co_await add(job, index, below(folder, page[place]), std::max<size_t>(width / folders, 1));
          co_return job.is_cancelled ? fail(ECANCELED) : Result<>{};
        });
  });
  if (!walked && !job.is_cancelled) job.fail_at(index, folder, walked.error());
}

Task<> Warmer::dispatch(WarmJob& job, Rank home) {
  WarmJob::Gathered gathered = std::move(job.gathered.extract(home).mapped());
  gathered.request.set_command(job.command);
  const size_t nodes = job.everywhere ? 2 : cluster_.epoch().members_size();
  co_await job.requests.await_fewer_than(kRequestsForANode * nodes);
  if (job.is_cancelled) co_return;
  job.requests.start([this, &job, home, gathered = std::move(gathered)]() -> Task<> {
    co_await send(job, home, gathered.request, gathered.indices);
    if (!job.everywhere) co_return;
    std::vector<Rank> others = cluster_.ranks();
    std::erase(others, home);
    co_await cluster_.on_each(others,
                              [&](Rank rank) { return send(job, rank, gathered.request, gathered.indices); });
  });
}

Task<> Warmer::send(WarmJob& job, Rank rank, const Warm& request, const std::vector<size_t>& indices) {
  const auto warmed = co_await cluster_.call_with_retry<Warmed>(rank, request);
  Tally& tally = job.tally;
  for (int place = 0; place < request.ranges_size(); ++place) {
    const Warm::Range& range = request.ranges(place);
    if (!warmed || place >= warmed->outcomes_size()) {
      job.fail_at(indices[place], range.file(), warmed ? Error{EPROTO} : warmed.error());
    } else if (const Warmed::Outcome& outcome = warmed->outcomes(place); outcome.error() != 0) {
      job.fail_at(indices[place], range.file(), {outcome.error(), outcome.message()});
    } else {
      (outcome.was_there() ? tally.present_bytes
       : outcome.fitted()  ? tally.loaded_bytes
                           : tally.unfitting_bytes) += range.size();
    }
  }
}

Async<Warmed> Warmer::on_warm(const Warm& request) {
  const auto command_of = &std::pair<uint64_t, uint64_t>::first;
  if (std::ranges::count(commands_, request.command(), command_of) == 0)
    commands_.emplace_back(request.command(), index_.tick());
  const FetchReason reason{FetchReason::Kind::kWarm,
                           std::ranges::find(commands_, request.command(), command_of)->second};
  if (commands_.size() > kRememberedCommands) commands_.pop_front();

  Warmed warmed;
  while (warmed.outcomes_size() < request.ranges_size()) warmed.add_outcomes();
  CO_TRY(co_await for_each_concurrently(
      cluster_.loop(), request.ranges_size(), kRequestRanges, [&](size_t place) -> Async<> {
        Warmed::Outcome& outcome = *warmed.mutable_outcomes(static_cast<int>(place));
        const auto loaded = co_await load(request.ranges(static_cast<int>(place)), reason, outcome);
        if (!loaded) outcome.set_error(loaded.error().code);
        if (!loaded) outcome.set_message(loaded.error().message);
        co_return Result<>{};
      }));
  co_return warmed;
}

Async<> Warmer::load(const Warm::Range& range, FetchReason reason, Warmed::Outcome& outcome) {
  if (range.file().links().empty() || range.size() > kChunkSize) co_return fail(EPROTO);
  const Entry& file = range.file().links(0);
  const auto parts = parts_of(file, Layout(file.content()), range.offset(), range.offset() + range.size());
  if (parts.size() != 1 || parts.front().kind == ChunkRange::Kind::kZeros) co_return fail(EPROTO);
  const ChunkPrefetcher::Prospect prospect =
      co_await prefetcher_.examine(range.file(), parts.front(), reason);
  outcome.set_was_there(prospect.state == ChunkPrefetcher::State::kHere);
  if (prospect.state != ChunkPrefetcher::State::kHasRoom) co_return Result<>{};
  CO_LET(const bool fitted, co_await prefetcher_.load(range.file(), parts.front(), reason));
  outcome.set_fitted(fitted);
  co_return Result<>{};
}

}  // namespace cistern::fs
