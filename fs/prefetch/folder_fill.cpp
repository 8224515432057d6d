#include "fs/prefetch/folder_fill.hpp"

namespace cistern::fs {

Task<> FolderFill::run() {
  for (;;) {
    const AncestorChain folder = co_await reader_.next_busy_folder();
    has_failed_ = false;
    std::string last_name = reader_.watch().last_name(directory_of(folder));
    const auto filled = co_await fill_after(folder, last_name);
    if (failed_with(filled, E2BIG)) {
      reader_.watch().suspend_fill(directory_of(folder), std::move(last_name));
    } else {
      reader_.watch().end_fill(directory_of(folder));
    }
  }
}

Async<> FolderFill::fill_after(const AncestorChain& folder, std::string& last_name) {
  constexpr size_t kPage = 512;
  for (;; co_await cluster_.loop().sleep({})) {
    CO_LET(const auto page, co_await names_.list_after(folder, last_name, kPage, true));
    if (page.empty()) co_return Result<>{};
    for (const Entry& entry : page) {
      CO_TRY(co_await fill(folder, entry));
      last_name = entry.name();
    }
  }
}

// In waves, so that a peer is asked for many at once.
Task<> FolderFill::await_turn() {
  if (loads_.running() < reader_.watch().width()) co_return;
  while (reader_.watch().width() == 0 || loads_.running() > reader_.watch().width() / 2) {
    const size_t running = loads_.running();
    auto waiting = running == 0 ? cluster_.loop().sleep(5ms) : loads_.await_fewer_than(running);
    co_await std::move(waiting);
  }
}

Async<> FolderFill::fill(const AncestorChain& folder, const Entry& file) {
  // A plan knows better.
  if (has_failed_ || index_.has_ordered_plan()) co_return fail(ECANCELED);
  const uint64_t size = file.content().size();
  if (!is_file(file) || file.seq() != 0 || size == 0 || size >= kChunkSize) co_return Result<>{};
  const ChunkRange part = parts_of(file, Layout(file.content()), 0, size).front();
  const FetchReason reason{FetchReason::Kind::kFill};
  co_await await_turn();
  AncestorChain chain = below(folder, file);
  const ChunkPrefetcher::Prospect prospect = co_await prefetcher_.examine(chain, part, reason);
  if (prospect.state == ChunkPrefetcher::State::kNoRoom) co_return fail(ENOSPC);
  if (prospect.state != ChunkPrefetcher::State::kHasRoom) co_return Result<>{};
  if (!reader_.watch().take_credit(directory_of(folder))) co_return fail(E2BIG);
  loads_.start([this, chain = std::move(chain), part, reason, prospect]() -> Task<> {
    const auto loaded = co_await prefetcher_.load(chain, part, reason);
    has_failed_ = has_failed_ || (!loaded && loaded.error().code != ESTALE && loaded.error().code != EACCES);
  });
  co_return Result<>{};
}

}  // namespace cistern::fs
