#include "test/catch.hpp"
#include "test/components/simulated_job.hpp"

namespace cistern::simulation {
namespace {

Seq last_seq(SimulatedJob& job) { return job.sequencer().journal.last_seq(); }

TEST_CASE("of nodes that make the same name at once, one succeeds") {
  SimulatedJob job(4, GENERATE(range(1U, 4U)));
  const auto results = job.on_all([](Node& node) { return make_directory(node, "work/lock"); });
  CHECK(std::ranges::count_if(results, &Result<>::has_value) == 1);
  for (const Result<>& result : results) CHECK((result || result.error().code == EEXIST));
}

TEST_CASE("a change that arrives twice is made once") {
  SimulatedJob job(3);
  job.world.network.repeated = 1;
  const Seq before = last_seq(job);
  REQUIRE(job.mkdir(2, "work/new"));
  job.wait(100ms);
  CHECK(last_seq(job) == before + 1);
}

TEST_CASE("a change whose call has returned outlasts the sequencer") {
  SimulatedJob job(3);
  job.fill_store();
  REQUIRE(job.mkdir(0, "work/new"));
  job.lose(0);
  REQUIRE(job.wait_for_members(2));
  CHECK(failed_with(job.mkdir(2, "work/new"), EEXIST));
}

TEST_CASE("a change that the sequencer has made by itself reaches its home though the sequencer dies") {
  SimulatedJob job(4);
  const auto is_plain_member = [&](const Entry& file) {
    return raw(home_of(job.world.epoch, file.parent())) > 1;
  };
  Entry file;
  for (int folder = 0; file.id() == 0 || !is_plain_member(file); ++folder) {
    REQUIRE(job.mkdir(2, fmt::format("work/{}", folder)));
    REQUIRE(job.write(2, fmt::format("work/{}/file", folder), "lines"));
    const Records& pending = job.sequencer().journal.pending();
    file = pending.at(pending.last_seq()).entry();
  }
  REQUIRE(job.drain(2));
  job.wait(5s);
  job.world.network.cut = {{0, 2}, {0, 3}};
  Change change;
  change.mutable_rebase()->set_id(file.id());
  SequencerParts& first = job.sequencer();
  first.term.spawn([&]() -> Task<> { std::ignore = co_await first.sequencer.submit_internal(change); });
  job.wait(100ms);
  const Seq rebased = last_seq(job);
  job.lose(0);
  REQUIRE(job.wait_for_members(3));
  job.wait(1s);
  const Rank home = home_of(job.world.epoch, file.parent());
  CHECK(job.node(raw(home)).metadata.rows.at(dentry_of(file)).value_or(Entry()).base().serial() == rebased);
}

TEST_CASE("a new sequencer does not tell the homes again of what all nodes have long seen") {
  SimulatedJob job(8);
  job.fill_store();
  for (const Result<>& renamed : job.on_all([](Node& node) -> Async<> {
         const std::string name = fmt::format("work/{}", raw(node.cluster.self()));
         CO_TRY(co_await make_directory(node, name + ".tmp"));
         co_return co_await rename_path(node, name + ".tmp", name);
       }))
    REQUIRE(renamed);
  job.wait(3s);
  job.world.network.traffic.clear();
  job.lose(0);
  REQUIRE(job.wait_for_members(7));
  for (auto& [rank, traffic] : job.world.network.traffic) CHECK(traffic.by_method[Method{Recall::ID}] == 0);
  for (uint32_t rank = 1; rank < 8; ++rank) CHECK(failed_with(job.mkdir(rank, "work/0"), EEXIST));
}

TEST_CASE("a sequencer that is cut off loses its term, and nothing of that is left") {
  SimulatedJob job(3);
  REQUIRE(job.write(2, "work/before", "kept"));
  job.world.network.cut = {{0, 1}, {0, 2}};
  REQUIRE(job.wait_until([&] { return job.world.epoch.sequencer() == 1; }));
  REQUIRE(job.write(2, "work/after", "kept too"));
  job.world.network.cut.clear();
  REQUIRE(job.wait_for_members(3));
  CHECK(job.wait_until([&] { return job.node(0).sequencer.is_at_rest(); }));
  REQUIRE(job.drain(0));
  CHECK(job.stored("work/before") == "kept");
  CHECK(job.stored("work/after") == "kept too");
}

TEST_CASE("a sequencer that was stopped with uploads of its own waiting comes back at once") {
  SimulatedJob job(3);
  for (int file = 0; file < 24; ++file) REQUIRE(job.write(0, fmt::format("work/{}", file), "weights"));
  job.wait(GENERATE(range(0, 12)) * 5ms);
  job.world.machine(0).stop_for(15s);
  job.wait(15s);
  const Instant woke = Clock::now();
  REQUIRE(job.world.epoch.sequencer() == 1);
  REQUIRE(job.wait_for_members(3));
  CHECK(Clock::now() - woke < 5s);
  REQUIRE(job.drain(0));
  CHECK(job.stored("work/23") == "weights");
}

TEST_CASE("every node sees each change in a busy directory as soon as it has returned") {
  SimulatedJob job(5, GENERATE(range(1U, 4U)));
  for (uint32_t turn = 0; turn < 60; ++turn) {
    const std::string path = fmt::format("work/{}", turn % 7);
    const uint32_t reader = (turn * 3 + 1) % 5;
    REQUIRE(job.write(turn % 5, path, std::to_string(turn)));
    CHECK(job.read(reader, path).value() == std::to_string(turn));
    if (turn % 3 == 0) REQUIRE(job.remove(turn % 4, path));
    if (turn % 3 == 0) CHECK(failed_with(job.read(reader, path), ENOENT));
    // So that spells end, and leases are granted.
    if (turn % 20 == 19) job.wait(3s);
  }
}

TEST_CASE("the way to a directory that is being filled costs no message for each file") {
  SimulatedJob job(4);
  REQUIRE(job.mkdir(2, "work/new"));
  for (int file = 0; file < 3; ++file) REQUIRE(job.write(1, fmt::format("work/new/first{}", file), "x"));
  job.world.network.traffic.clear();
  // The follower can tell by itself that a new name is free.
  for (int file = 0; file < 20; ++file) REQUIRE(job.write(1, fmt::format("work/new/{}", file), "x"));
  CHECK(job.world.network.traffic[1].by_method[Method{FindName::ID}] == 0);
}

TEST_CASE("a file's confirmation goes with its node's next change, or alone if that is refused") {
  SimulatedJob job(3);
  const bool is_refused = GENERATE(false, true);
  REQUIRE(job.mkdir(2, "work/there"));
  job.world.network.traffic.clear();
  REQUIRE(job.on(2, [&](Node& node) -> Async<> {
    const FileWrite file{.path = "work/there/file", .bytes = "x", .closing = [] {}};
    CO_TRY(co_await write_file(node, file));
    const auto made = co_await make_directory(node, is_refused ? "work/there/file" : "work/there/next");
    CHECK(made.has_value() != is_refused);
    co_return Result<>{};
  }));
  job.wait(50ms);
  CHECK(job.sequencer().journal.pending().unconfirmed().empty());
  CHECK(job.world.network.traffic[2].by_method[Method{Confirm::ID}] == (is_refused ? 1 : 0));
}

TEST_CASE("a node that has been filling a directory finds the one that has just taken its place") {
  SimulatedJob job(12, GENERATE(range(1U, 4U)));
  const bool is_renamed = GENERATE(false, true);
  REQUIRE(job.mkdir(2, "work/new"));
  for (int round = 0; round < 2; ++round) {
    for (uint32_t rank = 0; rank < 12; ++rank) REQUIRE(job.write(rank, "work/new/file", "old"));
  }
  if (!is_renamed) REQUIRE(job.remove(2, "work/new/file"));
  REQUIRE(job.on(2, [&](Node& node) {
    return is_renamed ? rename_path(node, "work/new/", "work/old/") : remove_path(node, "work/new/");
  }));
  REQUIRE(job.mkdir(2, "work/new"));
  REQUIRE(job.write(2, "work/new/file", "new"));
  for (uint32_t rank = 0; rank < 12; ++rank) CHECK(job.read(rank, "work/new/file") == "new");
}

TEST_CASE("once a directory is calm again, no lookup there costs a message") {
  SimulatedJob job(12);
  REQUIRE(job.write(2, "work/lock", "held"));
  const auto look = [&] {
    for (uint32_t rank = 0; rank < 12; rank += 2) CHECK(failed_with(job.read(rank, "work/absent"), ENOENT));
  };
  look();
  job.wait(3s);
  look();
  job.world.network.traffic.clear();
  look();
  CHECK(job.world.network.traffic[0].by_method[Method{FindName::ID}] == 0);
  for (auto& [rank, traffic] : job.world.network.traffic)
    CHECK(traffic.by_method[Method{RelayRead::ID}] == 0);
}

TEST_CASE("a change that waits for a stopped home does not hold up those in other directories") {
  SimulatedJob job(5);
  std::map<Rank, std::string> by_home;
  uint32_t stopped = 0;
  for (int index = 0; by_home.size() < 5; ++index) {
    const std::string directory = fmt::format("work/d{}", index);
    REQUIRE(job.mkdir(2, directory));
    const Entry made = job.sequencer().journal.pending().all().back().entry();
    by_home[home_of(job.world.epoch, made.id())] = directory;
    // That one has the times of all these directories.
    stopped = home_of(job.world.epoch, made.parent()) == Rank{3} ? 4 : 3;
  }
  job.wait(3s);
  // They take leases on the way there.
  for (const auto& [home, directory] : by_home) {
    for (const uint32_t rank : {1, 2}) CHECK(failed_with(job.read(rank, directory + "/x"), ENOENT));
  }
  job.world.machine(stopped).stop_for(1s);
  const Instant began = Clock::now();
  std::array<Duration, 3> took{};
  job.on_all([&](Node& node) -> Async<> {
    const uint32_t rank = raw(node.cluster.self());
    if (rank == 1) CO_TRY(co_await make_directory(node, by_home.at(Rank{stopped}) + "/held"));
    for (int index = 0; rank == 2 && index < 20; ++index)
      CO_TRY(co_await make_directory(node, fmt::format("{}/{}", by_home.at(Rank{0}), index)));
    if (rank < 3) took.at(rank) = Clock::now() - began;
    co_return Result<>{};
  });
  CHECK(took[1] >= 1s);
  CHECK(took[2] > 0s);
  CHECK(took[2] < 200ms);
}

TEST_CASE("two members that have lost each other go on through the sequencer") {
  SimulatedJob job(4);
  job.fill_store();
  job.world.network.cut = {{2, 3}};
  for (int index = 0; index < 12; ++index) {
    const std::string directory = fmt::format("work/d{}", index);
    REQUIRE(job.mkdir(2, directory));
    REQUIRE(job.write(2, directory + "/file", directory));
    CHECK(job.read(3, directory + "/file").value() == directory);
    CHECK(job.read(3, fmt::format("data/{}/sample", index % 6)).value() ==
          fmt::format("sample {}", index % 6));
  }
  CHECK(job.world.epoch.members_size() == 4);
}

size_t journal_rows(SimulatedJob& job) {
  size_t rows = 0;
  job.sequencer().journal.database().scan({}, {},
                                          [&](std::string_view, std::string_view) { return ++rows > 0; });
  return rows;
}

TEST_CASE("the journal forgets what the job has made and deleted, and the names can be used again") {
  SimulatedJob job(GENERATE(1U, 3U));
  const uint32_t last = job.world.nodes - 1;
  const auto rotate = [&](int step) {
    REQUIRE(job.mkdir(0, fmt::format("work/{}", step)));
    for (int file = 0; file < 40; ++file)
      REQUIRE(job.write(last, fmt::format("work/{}/{}", step, file), "x"));
    REQUIRE(job.drain(0));
    for (int file = 0; file < 40; ++file) REQUIRE(job.remove(0, fmt::format("work/{}/{}", step, file)));
    REQUIRE(job.remove(last, fmt::format("work/{}/", step)));
    REQUIRE(job.drain(0));
  };
  for (int step = 0; step < 4; ++step) rotate(step);
  job.wait(150s);
  CHECK(journal_rows(job) < 40);
  CHECK(failed_with(job.read(last, "work/0/0"), ENOENT));
  rotate(0);
}

TEST_CASE("only the sequencer takes changes") {
  SimulatedJob job(3);
  const Change change;
  const auto answer = job.on(2, [&](Node& node) -> Async<> {
    CO_TRY(co_await node.cluster.call<Changed>(Rank{1}, change, 10s));
    co_return Result<>{};
  });
  REQUIRE(!answer);
  CHECK(answer.error().kind == ErrorKind::kWrongNode);
}

TEST_CASE("a change that makes no sense is refused, and the sequencer goes on") {
  SimulatedJob job(3);
  std::vector<Change> changes(4);
  changes[1].mutable_make();
  changes[2].mutable_link()->set_id(12345);
  changes[3].mutable_remove()->set_parent(12345);
  const Seq before = last_seq(job);
  for (const Change& change : changes) {
    CHECK(!job.on(2, [&](Node& node) -> Async<> {
      CO_TRY(co_await node.vfs.changes.submit(change));
      co_return Result<>{};
    }));
  }
  CHECK(last_seq(job) == before);
  CHECK(job.mkdir(2, "work/new"));
}

}  // namespace
}  // namespace cistern::simulation
