#include "meta/journal/log_writer.hpp"

namespace cistern::meta {

LogWriter::LogWriter(Loop& loop, Database& database, BlockingPool& writing, BlockingPool& syncing)
    : database_(database), writing_(writing), syncing_(syncing), written_(loop) {
  database.write_behind([this, &loop] {
    if (!std::exchange(is_writing_, true)) loop.spawn([this] { return write(); });
  });
}

Task<> LogWriter::write() {
  for (bool works = true; works && database_.last_stored() < database_.last_staged(); written_.notify_all())
    works = (co_await writing_.run([this] { return database_.store_staged(); })).has_value();
  is_writing_ = false;
}

Async<> LogWriter::flush(bool sync) {
  for (const uint64_t last = database_.last_staged(); database_.last_stored() < last;) {
    CO_TRY(database_.health());
    co_await written_.wait();
  }
  if (sync) CO_TRY(co_await syncing_.run([this] { return database_.sync(); }));
  co_return Result<>{};
}

}  // namespace cistern::meta
