#include "meta/shard/directory_lease.hpp"

#include <random>

#include "meta/shard/lease_budget.hpp"
#include "test/catch.hpp"

namespace cistern::meta {
namespace {

TEST_CASE("a lease answers for exactly the names that its pages cover") {
  const unsigned seed = GENERATE(range(0U, 50U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  // The directory holds every second letter.
  const auto exists = [](char name) { return name % 2 == 0; };
  DirectoryLease lease;
  std::set<char> covered;
  for (int pages = 0; pages < 4; ++pages) {
    char name = static_cast<char>('a' + random() % 26);
    Page page;
    page.set_first(std::string(1, name));
    for (; name <= 'z' && page.entries_size() < 3; ++name) {
      covered.insert(name);
      if (exists(name)) page.add_entries()->set_name(std::string(1, name));
    }
    page.set_reaches_end(name > 'z');
    lease.add(page);
  }
  for (char name = 'a'; name <= 'z'; ++name) {
    const auto page = lease.read({name}, 1);
    REQUIRE(page.has_value() == covered.contains(name));
    if (page)
      CHECK(page->entries(0).name() == std::string(1, static_cast<char>(exists(name) ? name : name + 1)));
  }
}

TEST_CASE("lookups all over a large dataset fetch few pages, even while it is being listed") {
  const bool is_listed = GENERATE(false, true);
  LeaseBudget room;
  size_t held = 0;
  const auto takes_page = [&](bool for_lookup, Instant now) {
    const auto verdict = room.judge(held, for_lookup, now);
    if (verdict == LeaseBudget::Verdict::kGoWithout) return false;
    if (verdict == LeaseBudget::Verdict::kDropAllFirst) {
      held = 0;
      room.note_dropped(now);
    }
    held += LeaseBudget::kMaxEntries / 100;
    return true;
  };
  int pages = 0;
  for (int lookup = 0; lookup < 100'000; ++lookup) {
    const Instant now = Instant(1h) + lookup * 1ms;
    if (is_listed && lookup % 100 == 0) REQUIRE(takes_page(false, now));
    pages += takes_page(true, now) ? 1 : 0;
  }
  CHECK(pages >= 100);
  CHECK(pages < 1000);
}

}  // namespace
}  // namespace cistern::meta
