#include "fs/cache/policy/source_selector.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

constexpr uint64_t kRead = 100'000;
constexpr Rank kPeer{1};

// The two times take turns.
void measure(SourceSelector& choice, std::optional<Rank> peer, Duration one, Duration other) {
  for (int read = 0; read < 15; ++read) choice.note_time(peer, kRead, read % 2 == 0 ? one : other, {});
}

bool prefers_store(SourceSelector& choice, Rank peer = kPeer, uint64_t bytes = kRead) {
  return choice.choose(peer, bytes, {}).prefers_store;
}

TEST_CASE("the store is chosen only over a peer that is clearly slower or less steady, and only meanwhile") {
  SourceSelector choice(ReadSource::kAuto);
  measure(choice, std::nullopt, 10ms, 10ms);
  measure(choice, kPeer, 12ms, 12ms);
  choice.note_time(kPeer, kRead, 5s, {});
  CHECK_FALSE(prefers_store(choice));
  measure(choice, kPeer, 12ms, 40ms);
  CHECK(prefers_store(choice));
  CHECK_FALSE(prefers_store(choice, Rank{2}));
  CHECK_FALSE(prefers_store(choice, kPeer, 2'000'000));
  measure(choice, kPeer, 1ms, 1ms);
  CHECK_FALSE(prefers_store(choice));
}

TEST_CASE("an avoided peer is still measured now and then, and so is the store beside a slow peer") {
  SourceSelector choice(ReadSource::kAuto);
  measure(choice, kPeer, 20ms, 20ms);
  CHECK(choice.choose(kPeer, kRead, {}).hedge_after > 0s);
  measure(choice, kPeer, 100ms, 100ms);
  CHECK(choice.choose(kPeer, kRead, {}).hedge_after == 0s);
  measure(choice, std::nullopt, 10ms, 10ms);
  int probes = 0;
  for (int read = 0; read < 160; ++read) probes += choice.choose(kPeer, kRead, {}).hedge_after == 0s ? 1 : 0;
  CHECK(probes == 10);
}

TEST_CASE("hedges take at most 2% of the bytes") {
  SourceSelector choice(ReadSource::kAuto);
  for (int read = 0; read < 1000; ++read) {
    choice.note_fetched(kRead);
    choice.take_hedge(kRead);
  }
  CHECK(choice.hedged_bytes() == 20 * kRead);
}

TEST_CASE("a fixed source is kept to, and never hedged") {
  SourceSelector choice(ReadSource::kPeers);
  measure(choice, std::nullopt, 1ms, 1ms);
  measure(choice, kPeer, 1s, 1s);
  CHECK_FALSE(prefers_store(choice));
  CHECK_FALSE(choice.choose(kPeer, kRead, {}).hedge_after);
}

}  // namespace
}  // namespace cistern::fs
