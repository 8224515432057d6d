#include "meta/journal/log_writer.hpp"

namespace cistern::meta {

namespace {

constexpr Duration kLongestUnwritten = 2ms;

}  // namespace

LogWriter::LogWriter(Loop& loop, Database& database, BlockingPool& writing, BlockingPool& syncing)
    : database_(database), writing_(writing), syncing_(syncing), hurried_(loop), written_(loop) {
  database.write_behind([this, &loop] {
    if (!std::exchange(is_writing_, true)) loop.spawn([this] { return write(); });
  });
}

Task<> LogWriter::write() {
  for (bool works = true; works && database_.last_stored() < database_.last_staged(); written_.notify_all()) {
    if (awaited_ <= database_.last_stored()) co_await hurried_.wait(kLongestUnwritten);
    const auto kind =
        awaited_ > database_.last_stored() ? BlockingPool::Kind::kBrief : BlockingPool::Kind::kAny;
    const auto stored = co_await writing_.run([this] { return database_.store_staged(); }, kind);
    works = stored.has_value();
  }
  is_writing_ = false;
}

uint64_t LogWriter::hurry() {
  hurried_.notify_all();
  return awaited_ = database_.last_staged();
}

Async<> LogWriter::flush(uint64_t last, bool sync) {
  while (database_.last_stored() < last) {
    CO_TRY(database_.health());
    co_await written_.wait();
  }
  if (sync) CO_TRY(co_await syncing_.run([this] { return database_.sync(); }));
  co_return Result<>{};
}

}  // namespace cistern::meta
