#include "fs/backing/lookup/locator.hpp"

#include <fcntl.h>

namespace cistern::fs {
namespace {

// How long the drain may take between moving something and noting where it went.
constexpr Duration kMoveTimeout = 2s;

bool has_moved(const Result<>& visited) {
  return failed_with(visited, ESTALE) || failed_with(visited, ENOENT) || failed_with(visited, ENOTDIR) ||
         failed_with(visited, ELOOP);
}

// The path in the mount, which is right unless a rename has yet to drain.
Path likely_path(const AncestorChain& chain) {
  Path path;
  for (const Entry& link : chain.links()) {
    if (id_of(link) != kRoot) path.insert(path.begin(), link.name());
  }
  return path;
}

}  // namespace

Locator::Locator(Cluster& cluster, const Backing& backing, BlockingPool& pool)
    : cluster_(cluster),
      backing_(backing),
      pool_(pool),
      space_(backing.space()),
      space_heard_(cluster.loop()) {}

Result<> Locator::try_at(const Attempt& attempt, const Entry& object, int flags, const Work& work) const {
  const Path& path = attempt.path;
  if (path.empty() != (id_of(object) == kRoot)) return fail(ESTALE);
  const bool directory = is_directory(object);
  LET(BackingFile file,
      backing_.directory(std::span(path).first(path.size() - (directory ? 0 : 1)), attempt.afresh));
  Result<> done;
  if (!directory) {
    LET(file, file.open(path.back(), flags));
    done = work(file);
  }
  // For a file, afterwards: what was read must be of one version.
  LET(const Entry found, directory ? file.stat() : file.stat_uncached());
  if (found.base().identity() != attempt.fingerprint.identity()) return fail(ESTALE);
  if (directory) return work(file);
  if (attempt.any_version) return done;
  if (!attempt.in_flux && !same_version(found.base(), attempt.fingerprint)) return fail(ESTALE);
  if (attempt.untouched && found.ctime() != object.ctime()) return fail(ESTALE);
  return done;
}

Async<> Locator::visit(const AncestorChain& chain, int flags, Work work, bool any_version) {
  const Entry& object = chain.links(0);
  Attempt attempt{.path = likely_path(chain),
                  .fingerprint = object.base(),
                  .untouched = object.seq() == 0,
                  .any_version = any_version};
  const auto run = [&] { return try_at(attempt, object, flags, work); };
  Result<> visited = fail(ESTALE);
  if (object.has_base()) visited = co_await pool_.run(run);
  Locate request;
  if (has_moved(visited)) *request.mutable_chain() = chain;
  std::optional<std::string> last_answer;
  for (Backoff backoff(1ms); has_moved(visited);) {
    const auto located = co_await cluster_.call_sequencer<Located>(request);
    if (failed_with(located, ENOENT)) co_return fail(ESTALE);
    if (!located) co_return Failure(located.error());
    const std::string answer = located->SerializeAsString();
    const bool repeated = std::exchange(last_answer, answer) == answer;
    if (repeated && attempt.afresh && (!located->draining() || backoff.total() > kMoveTimeout))
      co_return fail(ESTALE);
    if (repeated && attempt.afresh) co_await cluster_.loop().sleep(backoff.next());
    if (!repeated) backoff.reset();
    attempt = {.path = Path(located->path().begin(), located->path().end()),
               .fingerprint = located->published(),
               .in_flux = located->in_flux(),
               .untouched = located->untouched(),
               .afresh = repeated,
               .any_version = any_version};
    visited = co_await pool_.run(run);
  }
  co_return visited;
}

Async<struct statvfs> Locator::space() {
  if (!std::exchange(asking_for_space_, true)) cluster_.loop().spawn([this] { return refresh_space(); });
  co_await space_heard_.wait(50ms);
  co_return space_;
}

Task<> Locator::refresh_space() {
  space_ = co_await pool_.run([this] { return backing_.space(); });
  asking_for_space_ = false;
  space_heard_.notify_all();
}

}  // namespace cistern::fs
