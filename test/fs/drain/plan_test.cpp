#include "fs/drain/plan/plan.hpp"

#include <random>

#include "fs/drain/plan/plain_build.hpp"
#include "test/catch.hpp"
#include "test/meta/test_journal.hpp"

namespace cistern::fs {
namespace {

// Paths, and for a file its version's record.
using Picture = std::map<std::string, Seq>;

// A backing store that is as strict about steps as a real one.
class ModelStore {
 public:
  // Calls `audit` after every step.
  void drain(Journal& journal, const std::function<void()>& audit = [] {}) {
    const Plan plan =
        plan_burst(journal.pending(), journal.last_seq(), [&](FileId id) { return objects_.contains(id); });
    for (const Step& step : plan.steps) {
      perform(step);
      audit();
    }
    REQUIRE(journal.retire(plan.consumed));
  }

  [[nodiscard]] Picture picture(FileId directory = kRoot, const std::string& prefix = {}) const {
    Picture found;
    for (const auto& [id, object] : objects_) {
      if (object.place.first != directory || object.place.second.starts_with('.')) continue;
      found[prefix + object.place.second] = *object.version;
      found.merge(picture(id, prefix + object.place.second + "/"));
    }
    return found;
  }

  size_t puts = 0;

 private:
  struct Object {
    DentryKey place;
    // Shared by hard links.
    std::shared_ptr<Seq> version = std::make_shared<Seq>();
  };

  void perform(const Step& step) {
    const FileId id = id_of(step.entry);
    const std::string hidden = fmt::format(".{}", raw(id));
    if (step.replaced) erase(*step.replaced);
    if (step.kind == Step::Kind::kMake || step.kind == Step::Kind::kMove || step.kind == Step::Kind::kLink)
      places_[id] = dentry_of(step.entry);
    if (step.kind == Step::Kind::kMakeHidden) places_[id] = {parent_of(step.entry), hidden};
    if (step.kind == Step::Kind::kHide) places_.at(id).second = hidden;
    if (step.kind == Step::Kind::kRemove) return erase(id);
    if (step.kind == Step::Kind::kPatch) REQUIRE(objects_.contains(id));
    if (step.kind == Step::Kind::kLink) objects_[id].version = objects_.at(step.source).version;
    if (step.kind == Step::Kind::kPut) objects_[id].version = std::make_shared<Seq>();
    if (step.kind == Step::Kind::kPut || step.kind == Step::Kind::kPatch)
      *objects_[id].version = step.entry.content_seq();
    puts += step.kind == Step::Kind::kPut ? 1 : 0;
    if (!is_directory(step.entry) && !objects_.contains(id)) return;
    const DentryKey& place = objects_[id].place = places_.at(id);
    REQUIRE((place.first == kRoot || objects_.contains(place.first)));
    REQUIRE(std::ranges::count_if(objects_, [&](const auto& other) { return other.second.place == place; }) ==
            1);
  }

  void erase(FileId id) {
    REQUIRE(
        std::ranges::none_of(objects_, [&](const auto& other) { return other.second.place.first == id; }));
    objects_.erase(id);
  }

  std::map<FileId, DentryKey> places_;
  std::map<FileId, Object> objects_;
};

Picture picture_of(const Journal& journal) {
  Picture found;
  journal.for_each_name([&](const Entry& entry) {
    if (!entry.removed() && id_of(entry) != kRoot)
      found[(parent_of(entry) == kRoot ? "" : journal.describe(parent_of(entry)) + "/") + entry.name()] =
          is_file(entry) ? entry.content_seq() : 0;
  });
  return found;
}

void change_at_random(TestJournal& journal, std::mt19937& random, uint64_t size, bool links) {
  const auto path = [&] {
    std::string name(1, static_cast<char>('a' + random() % 3));
    return random() % 2 == 0 ? name : name + "/" + static_cast<char>('a' + random() % 3);
  };
  const std::string first = path();
  const std::string second = path();
  const auto kind = random() % (links ? 11 : 9);
  std::ignore = kind > 8   ? journal.link(first, second)
                : kind < 3 ? journal.write(first, size)
                : kind < 4 ? journal.make(first, S_IFDIR | S_IRWXU)
                : kind < 7 ? journal.rename(first, second)
                           : journal.remove(first, kind == 7);
}

TEST_CASE("a drain that keeps up shows a prefix after every step, and one that is behind ends up right") {
  const unsigned seed = GENERATE(range(0U, 32U));
  const bool behind = seed % 2 == 1;
  CAPTURE(seed);
  std::mt19937 random(seed);
  TestJournal journal;
  ModelStore store;
  for (int burst = 0; burst < 25; ++burst) {
    std::vector<Picture> prefixes{store.picture()};
    for (auto changes = random() % 40; changes > 0; --changes) {
      change_at_random(journal, random, behind ? 1 << 30 : 1, seed % 4 > 1);
      prefixes.push_back(picture_of(journal.journal()));
    }
    auto reached = prefixes.begin();
    store.drain(journal.journal(), [&] {
      if (behind) return;
      reached = std::find(reached, prefixes.end(), store.picture());
      REQUIRE((reached != prefixes.end()));
    });
    REQUIRE((store.picture() == prefixes.back()));
  }
}

TEST_CASE("files that are renamed into place in a new directory are built under their last names") {
  TestJournal journal;
  REQUIRE(journal.make("array", S_IFDIR | S_IRWXU));
  for (const std::string row : {"array/0", "array/1"}) {
    REQUIRE(journal.write("array/partial", 10));
    REQUIRE(journal.make(row, S_IFDIR | S_IRWXU));
    REQUIRE(journal.rename("array/partial", row + "/chunk"));
    REQUIRE(journal.write("array/partial", 10));
    REQUIRE(journal.rename("array/partial", "array/index"));
  }
  REQUIRE(journal.write("array/lock", 1));
  REQUIRE(journal.remove("array/lock"));
  const Plan plan = plan_burst(journal.journal().pending(), journal.journal().last_seq(),
                               [](FileId /*id*/) { return false; });
  CHECK(length_of_plain_build(plan.steps) == plan.steps.size() - 1);
  ModelStore store;
  store.drain(journal.journal());
  CHECK((store.picture() == picture_of(journal.journal())));
  CHECK(store.puts == 3);
}

TEST_CASE("a log is there before a link to it in a new directory") {
  TestJournal journal;
  REQUIRE(journal.make("d", S_IFDIR));
  REQUIRE(journal.write("log", 1, true, true));
  REQUIRE(journal.link("log", "d/log"));
  ModelStore store;
  store.drain(journal.journal());
  CHECK((store.picture() == picture_of(journal.journal())));
}

TEST_CASE("a backlog of checkpoints is skipped, and the old one stays until the newest is there") {
  TestJournal journal;
  ModelStore store;
  const auto save = [&](int step) {
    REQUIRE(journal.write("model.tmp", 1 << 30));
    REQUIRE(journal.rename("model.tmp", "model"));
    REQUIRE(journal.make(std::to_string(step), S_IFDIR));
    REQUIRE(journal.write(fmt::format("{}/shard", step), 1 << 30));
    if (step == 0) return;
    REQUIRE(journal.remove(fmt::format("{}/shard", step - 1)));
    REQUIRE(journal.remove(std::to_string(step - 1), true));
  };
  save(0);
  store.drain(journal.journal());
  for (int step = 1; step <= 5; ++step) save(step);
  store.drain(journal.journal(), [&] {
    const Picture shown = store.picture();
    CHECK(shown.contains("model"));
    CHECK((shown.contains("0/shard") || shown.contains("5/shard")));
    for (const std::string step : {"0", "1", "4", "5"})
      CHECK(shown.contains(step) == shown.contains(step + "/shard"));
  });
  CHECK(store.puts == 4);
}

TEST_CASE("a drain that is behind empties a directory before removing it, though it leaves out the move") {
  TestJournal journal;
  ModelStore store;
  for (const char* directory : {"old", "old/inner", "trash"}) REQUIRE(journal.make(directory, S_IFDIR));
  REQUIRE(journal.write("old/inner/shard", 1));
  store.drain(journal.journal());
  REQUIRE(journal.write("skipped", 1 << 30));
  REQUIRE(journal.rename("old/inner", "trash/inner"));
  REQUIRE(journal.remove("old", true));
  REQUIRE(journal.remove("trash/inner/shard"));
  REQUIRE(journal.remove("trash/inner", true));
  REQUIRE(journal.remove("skipped"));
  store.drain(journal.journal());
  CHECK((store.picture() == Picture{{"trash", 0}}));
}

TEST_CASE("a log's line never arrives before the version that it follows") {
  TestJournal journal;
  ModelStore store;
  REQUIRE(journal.write("model", 10));
  REQUIRE(journal.write("index", 10, true, true));
  REQUIRE(journal.write("model", 10));
  store.drain(journal.journal(),
              [&] { CHECK(store.picture().count("index") <= store.picture().count("model")); });
}

TEST_CASE("an unconfirmed version waits for a later burst, and holds nothing back") {
  TestJournal journal;
  ModelStore store;
  const Seq forked = journal.write("model", 10, false)->seq();
  const Seq other = journal.write("other", 10)->seq();
  store.drain(journal.journal());
  CHECK((store.picture() == Picture{{"other", other}}));
  REQUIRE(journal.journal().confirm(forked));
  store.drain(journal.journal());
  CHECK(store.picture().contains("model"));
  CHECK(journal.journal().pending().empty());
}

TEST_CASE("a log's line in the middle of a save does not expose half of it") {
  TestJournal journal;
  ModelStore store;
  REQUIRE(journal.make("ck", S_IFDIR));
  for (const char* shard : {"ck/0", "ck/1"}) {
    REQUIRE(journal.write("log", 10, true, true));
    REQUIRE(journal.write(shard, 10));
  }
  store.drain(journal.journal(),
              [&] { CHECK(store.picture().contains("ck") == store.picture().contains("ck/1")); });
  CHECK((store.picture() == picture_of(journal.journal())));
}

}  // namespace
}  // namespace cistern::fs
