#include "fs/cache/fetch/home_reader.hpp"

namespace cistern::fs {
namespace {

// A store that hangs must leave threads for the chunks whose home this is.
constexpr size_t kMaxSideReads = 16;

}  // namespace

// It may outlive the read that began it.
struct HomeReader::HedgedRead {
  AsyncCondVar progressed;
  Rank home;
  FetchChunk request;
  bool home_is_fetching = false;
  bool was_late = false;
  size_t running = 0;
  // The first bytes, or else the home's error.
  std::optional<Result<Bytes>> outcome;

  [[nodiscard]] bool is_won() const { return outcome && *outcome; }
};

FetchChunk HomeReader::request_for(const ChunkRequest& want, FetchChunk::Kind kind) const {
  FetchChunk request;
  *request.mutable_source() = want.source;
  request.set_index(want.index);
  request.set_kind(kind);
  request.set_asker(raw(cluster_.self()));
  request.set_background(want.reason.is_background());
  request.set_speculative(want.reason.is_background() && want.reason.kind != FetchReason::Kind::kPlan);
  return request;
}

Async<Bytes> HomeReader::take_bytes(Rank rank, const FetchChunk& request) {
  CO_LET(const ChunkAnswer answer, co_await peers_.ask(rank, request));
  if (!std::holds_alternative<Bytes>(answer)) co_return fail(EPROTO);
  stats_.peer_bytes += length_of(request);
  co_return std::get<Bytes>(answer);
}

Async<Bytes> HomeReader::ask_home(HedgedRead& hedge) {
  FetchChunk request = hedge.request;
  const uint64_t length = length_of(request);
  const Instant began = Clock::now();
  CO_LET(ChunkAnswer answer, co_await peers_.ask(hedge.home, request));
  request.set_repeated(true);
  if (const auto* referral = std::get_if<Referral>(&answer); referral != nullptr && !referral->has_holder()) {
    hedge.home_is_fetching = true;
    request.set_kind(FetchChunk::WAIT);
    CO_LET(answer, co_await peers_.ask(hedge.home, request));
  }
  if (const auto* bytes = std::get_if<Bytes>(&answer)) {
    // Else the time is the store's, or that of a batch.
    if (request.kind() == FetchChunk::TRY) stats_.peer_times.note(Clock::now() - began);
    if (request.kind() == FetchChunk::TRY && !hedge.was_late)
      selector_.note_time(hedge.home, length, Clock::now() - began, Clock::now());
    stats_.peer_bytes += length;
    co_return *bytes;
  }
  request.set_kind(FetchChunk::SHARE);
  auto shared = co_await take_bytes(Rank{std::get<Referral>(answer).holder()}, request);
  if (shared) co_return shared;
  request.set_kind(FetchChunk::NO_REDIRECT);
  co_return co_await take_bytes(hedge.home, request);
}

void HomeReader::enter(const std::shared_ptr<HedgedRead>& hedge, bool store) {
  ++hedge->running;
  side_reads_ += store ? 1 : 0;
  cluster_.loop().spawn([this, hedge, store]() -> Task<> {
    auto reading = store ? store_.read(hedge->request.source(), hedge->request.index()) : ask_home(*hedge);
    auto bytes = co_await std::move(reading);
    side_reads_ -= store ? 1 : 0;
    --hedge->running;
    if (!hedge->is_won() && (bytes || !store || !hedge->outcome)) hedge->outcome = std::move(bytes);
    hedge->progressed.notify_all();
  });
}

Async<Bytes> HomeReader::read_best_source(const ChunkRequest& want, Rank home) {
  const uint64_t length = chunk_length(want.source.size(), want.index);
  const bool is_demand = !want.reason.is_background();
  const auto hedge = std::make_shared<HedgedRead>(
      AsyncCondVar(cluster_.loop()), home, request_for(want, is_demand ? FetchChunk::TRY : FetchChunk::WAIT));
  // What no program may ever read goes through its home, and so is read from the store once.
  SourceSelector::Verdict verdict;
  if (!hedge->request.speculative()) verdict = selector_.choose(home, length, Clock::now());
  if (verdict.hedge_after && side_reads_ >= kMaxSideReads) verdict = {};
  if (!verdict.prefers_store && !(is_demand && verdict.hedge_after)) co_return co_await ask_home(*hedge);

  const bool store_first = verdict.prefers_store;
  stats_.diverted_bytes += store_first ? length : 0;
  enter(hedge, store_first);
  const auto has_ended = [&] { return hedge->is_won() || hedge->running == 0; };
  if (verdict.hedge_after) {
    const Duration hedge_after = *verdict.hedge_after;
    if (hedge_after > 0s) co_await hedge->progressed.wait_until(has_ended, hedge_after);
    // At once, since one that hangs would never count.
    if (hedge_after > 0s && !has_ended() && !hedge->home_is_fetching) {
      hedge->was_late = !store_first;
      selector_.note_time(store_first ? std::nullopt : std::optional(home), length, hedge_after,
                          Clock::now());
    }
    const bool asks_other = store_first
                                ? !hedge->is_won()
                                : !has_ended() && !hedge->home_is_fetching && selector_.take_hedge(length);
    if (asks_other) enter(hedge, !store_first);
  }
  co_await hedge->progressed.wait_until(has_ended);
  co_return hedge->outcome.value_or(fail(EIO));
}

}  // namespace cistern::fs
