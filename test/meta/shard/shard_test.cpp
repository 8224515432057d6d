#include "meta/shard/shard.hpp"

#include "test/catch.hpp"
#include "test/scratch_folder.hpp"
#include "transport/ucx/ucx_transport.hpp"

namespace cistern::meta {
namespace {

Apply file_made_in(FileId directory, const std::string& name, Seq seq) {
  Apply apply;
  Entry& entry = *apply.add_effects()->mutable_entry();
  move_to(entry, {directory, name});
  entry.set_seq(seq);
  return apply;
}

// An empty store, and a sequencer that knows of one file.
struct Past final : ListingSource {
  Async<Entry> list(const AncestorChain& /*directory*/, bool /*thorough*/, std::optional<size_t> /*most*/,
                    Take /*take*/) override {
    co_return fail(ESTALE);
  }
  Async<Entry> find(const AncestorChain& /*directory*/, const std::string& /*name*/) override {
    co_return fail(ESTALE);
  }
  Async<History> on_read(const ReadChanges& request) {
    History history;
    if (request.from().empty()) {
      *history.add_entries() = file_made_in(FileId{request.directory()}, "early", 1).effects(0).entry();
    }
    co_return history;
  }
};

}  // namespace

TEST_CASE("a new home learns a directory's past even if a change to it overtakes the epoch") {
  const ScratchFolder folder;
  BufferPool pool(1);
  Loop loop;
  Alerts alerts(loop);
  const auto transport =
      listen_with_ucx(loop, pool, alerts, Secret::from_bytes(std::string(Secret::kSize, 'k')).value(),
                      {SocketAddress::parse("127.0.0.1").value(), 10s})
          .value();
  Rpc rpc(*transport);
  Cluster cluster(loop, rpc, alerts, Member(), 10s);
  ShardTable rows(Database::open(folder.path(), Database::Kind::kDerived, size_t{1} << 20U).value());
  Past past;
  rpc.serve(&past, &Past::on_read);
  const Shard shard(cluster, rows, past, 30s);

  Epoch both = following({});
  Member other;
  other.set_rank(1);
  admit(both, cluster.process(), 0);
  admit(both, other, 0);
  Epoch alone = following(both);
  exclude(alone, Rank{1}, true);
  uint64_t number = 1;
  while (home_of(both, raw(job_id(number))) != Rank{1}) ++number;

  Result<Page> page = fail(ETIMEDOUT);
  const Apply overtaking = file_made_in(job_id(number), "late", 2);
  ReadNames request;
  request.mutable_directory()->add_links()->set_id(raw(job_id(number)));
  request.set_limit(10);
  loop.spawn([&]() -> Task<> {
    cluster.adopt(both);
    std::ignore = co_await cluster.call(Rank{0}, overtaking, 10s);
    cluster.adopt(alone);
    page = co_await cluster.call<Page>(Rank{0}, request, 10s);
    loop.stop();
  });
  loop.run();
  loop.abandon();
  CHECK(page.value().entries_size() == 2);
}

}  // namespace cistern::meta
