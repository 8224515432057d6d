#include "fs/drain/plan/log_selection.hpp"

#include "test/catch.hpp"
#include "test/meta/test_journal.hpp"

namespace cistern::fs {
namespace {

struct JobWithLog : TestJournal {
  Seq add_line(const std::filesystem::path& log) { return write(log, 10, true, true).value().seq(); }

  // The store has nothing yet.
  std::vector<Seq> select() {
    const Records logs = select_logs(journal().pending(), journal().last_seq(), {}, true, [&](FileId file) {
      asked_about.insert(file);
      return std::nullopt;
    });
    std::vector<Seq> numbers;
    for (const Record& record : logs.all()) numbers.push_back(record.seq());
    return numbers;
  }

  std::set<FileId> asked_about;
};

}  // namespace

TEST_CASE("a new log goes ahead with its folder, without a look at the checkpoint's files") {
  JobWithLog job;
  const Seq folder = job.make("run", S_IFDIR).value().seq();
  const Seq log = job.make("run/log", S_IFREG).value().seq();
  REQUIRE(job.make("run/checkpoint", S_IFDIR));
  for (int shard = 0; shard < 50; ++shard) REQUIRE(job.write(fmt::format("run/checkpoint/{}", shard), 100));
  const Seq line = job.add_line("run/log");
  CHECK(job.select() == std::vector{folder, log, line});
  CHECK(job.asked_about == std::set{job.id("run/log")});
}

TEST_CASE("a new log waits for its turn if its name was another file's, or its folder has moved") {
  JobWithLog job;
  REQUIRE(job.make("run", S_IFDIR));
  REQUIRE(job.write("run/log", 100));
  REQUIRE(job.remove("run/log"));
  job.add_line("run/log");
  REQUIRE(job.make("draft", S_IFDIR));
  job.add_line("draft/log");
  REQUIRE(job.rename("draft", "final"));
  CHECK(job.select().empty());
}

}  // namespace cistern::fs
