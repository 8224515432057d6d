#include "fs/replica/replica_placement.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

Epoch on_hosts(std::initializer_list<const char*> hosts) {
  Epoch epoch;
  for (const char* host : hosts) {
    Member& member = *epoch.add_members();
    member.set_rank(epoch.members_size() - 1);
    member.set_host(host);
  }
  return epoch;
}

bool anyone(Rank /*rank*/) { return true; }

TEST_CASE("the partner holds the fewest bytes, and then the fewest versions") {
  const Epoch epoch = on_hosts({"a", "b", "c", "d"});
  ReplicaPlacement choice;
  choice.add(Rank{1}, 101);
  choice.add(Rank{2}, 50);
  choice.add(Rank{2}, 50);
  choice.add(Rank{3}, 100);
  CHECK(choice.choose(epoch, {Rank{0}}, anyone) == Rank{3});
  choice.remove(Rank{2}, 50);
  CHECK(choice.choose(epoch, {Rank{0}}, anyone) == Rank{2});
}

TEST_CASE("a partner in another rack is preferred to any in the racks of the holders") {
  Epoch epoch = on_hosts({"a", "b", "c", "d", "e"});
  for (Member& member : *epoch.mutable_members())
    member.set_failure_domain(std::to_string(member.rank() / 2));
  ReplicaPlacement choice;
  choice.add(Rank{2}, 10);
  choice.add(Rank{3}, 20);
  choice.add(Rank{4}, 30);
  CHECK(choice.choose(epoch, {Rank{0}}, anyone) == Rank{2});
  CHECK(choice.choose(epoch, {Rank{0}, Rank{2}}, anyone) == Rank{4});
  CHECK(choice.choose(epoch, {Rank{0}, Rank{2}, Rank{4}}, anyone) == Rank{1});
}

TEST_CASE("a partner on another host is preferred to any on the same one") {
  const Epoch epoch = on_hosts({"a", "a", "b"});
  ReplicaPlacement choice;
  choice.add(Rank{2}, 1000);
  CHECK(choice.choose(epoch, {Rank{0}}, anyone) == Rank{2});
  CHECK(choice.choose(epoch, {Rank{0}}, [](Rank rank) { return rank != Rank{2}; }) == Rank{1});
  CHECK_FALSE(choice.choose(epoch, {Rank{0}, Rank{1}, Rank{2}}, anyone));
}

}  // namespace
}  // namespace cistern::fs
