#include "test/simulation/stories/shared_story.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "fs/vfs/names/paths.hpp"
#include "test/simulation/world/calls.hpp"

namespace cistern::simulation {
namespace {

constexpr size_t kShardSize = 20'000;
// The store keeps whole seconds, and "later" must have a meaning there.
constexpr Duration kTellingGap = 1100ms;

}  // namespace

SharedStory::SharedStory(World& world) : world_(world), outsider_(world.store) {
  world.cramped = false;
  world.audit = [this](const std::string&) { return audit_checkpoints(); };
  world.store.put("shared/counter", "0");
  for (const auto& [path, bytes] : world.store.picture()) {
    if (!path.ends_with('/')) bare_store_.put(path, bytes);
  }
}

Task<> SharedStory::pause(Duration least) {
  Dice& dice = world_.dice;
  return world_.loop.sleep(least + dice.between(0s, dice.one_in(20)  ? 35s
                                                    : dice.one_in(2) ? Duration(3s)
                                                                     : 10ms));
}

std::string SharedStory::any_bytes() {
  return fmt::format("{:x}", world_.dice.below(world_.dice.one_in(2) ? 3 : 1U << 20U));
}

Task<> SharedStory::perform(std::string what, Call call, PlainCall on_bare_store) {
  Machine& machine = any_machine();
  spdlog::info("{} on rank {}", what, machine.rank);
  const auto done = co_await machine.perform(call);
  const auto expected = on_bare_store(bare_);
  const auto describe = [](const Result<>& outcome) {
    return outcome ? "works" : describe_errno(outcome.error().code);
  };
  if (describe(done) != describe(expected))
    world_.check(fail(EIO, "{}: {}, but on the bare store: {}", what, describe(done), describe(expected)));
  ++counts["calls"];
}

Task<> SharedStory::write(std::string path, std::string bytes) {
  const FileWrite writing{.path = path, .bytes = bytes, .closing = [] {}};
  const Call call = [&](Node& node) { return write_file(node, writing); };
  const PlainCall plain = [&](const PlainUser& user) { return user.write(path, bytes); };
  co_await perform(fmt::format("write {} bytes to {}", bytes.size(), path), call, plain);
}

Task<> SharedStory::append(std::string path, std::string bytes) {
  const Call call = [&](Node& node) { return append_to_file(node, path, bytes); };
  const PlainCall plain = [&](const PlainUser& user) { return user.append(path, bytes); };
  co_await perform("append to " + path, call, plain);
}

Task<> SharedStory::rename(std::string from, std::string to) {
  const Call call = [&](Node& node) { return rename_path(node, from, to); };
  const PlainCall plain = [&](const PlainUser& user) { return user.rename(from, to); };
  co_await perform(fmt::format("rename {} to {}", from, to), call, plain);
}

Task<> SharedStory::remove(std::string path) {
  const Call call = [&](Node& node) { return remove_path(node, path); };
  const PlainCall plain = [&](const PlainUser& user) { return user.remove(path); };
  co_await perform("remove " + path, call, plain);
}

Task<> SharedStory::make(std::string directory) {
  const Call call = [&](Node& node) { return make_directory(node, directory); };
  const PlainCall plain = [&](const PlainUser& user) { return user.make_directory(directory); };
  co_await perform("make " + directory, call, plain);
}

void SharedStory::act_outside(const std::string& what, const PlainCall& call) {
  spdlog::info("outside: {}", what);
  // It may need what has yet to drain.
  if (!call(outsider_)) return;
  world_.check(call(bare_));
  ++counts["changes from outside"];
}

Task<> SharedStory::rotate_checkpoints() {
  for (int step = 1; step <= 4; ++step) {
    const std::string old = fmt::format("ck/{}/", step - 1);
    const std::string fresh = fmt::format("ck/{}/", step);
    for (const char* const name : {"done", "shard0", "shard1", ""}) co_await remove(old + name);
    if (world_.dice.one_in(2) && world_.store.picture_of("ck").contains(old)) {
      world_.check(bare_.make_directory(old));
      act_outside("evaluate " + old, [&](const PlainUser& user) { return user.write(old + "score", "1"); });
    }
    co_await make(fresh);
    for (const char* const name : {"shard0", "shard1"})
      co_await write(fresh + name, std::string(kShardSize, static_cast<char>('0' + step)));
    co_await write(fresh + "done", "done");
    co_await pause();
  }
}

Task<> SharedStory::shuffle(std::string directory) {
  Dice& dice = world_.dice;
  co_await make(directory);
  for (int turn = 0; turn < 12; ++turn) {
    const std::string one = directory + static_cast<char>('a' + dice.below(3));
    const std::string other = directory + static_cast<char>('a' + dice.below(3));
    const Call link = [&](Node& node) { return link_path(node, one, other); };
    const PlainCall plain_link = [&](const PlainUser& user) { return user.link(one, other); };
    const uint64_t kind = dice.below(8);
    auto working = kind < 2   ? write(one, any_bytes())
                   : kind < 4 ? append(one, any_bytes())
                   : kind < 6 ? perform(fmt::format("link {} as {}", one, other), link, plain_link)
                   : kind < 7 ? rename(one, other)
                              : remove(one);
    co_await std::move(working);
    co_await pause();
  }
}

Task<> SharedStory::count_under_lock() {
  for (int turn = 0; turn < 4; ++turn) {
    Machine& machine = any_machine();
    HandlePtr counter;
    std::string seen;
    world_.check(co_await machine.perform([&](Node& node) -> Async<> {
      CO_LET(counter, co_await open_file(node, "shared/counter", O_RDWR));
      CO_TRY(co_await lock_file(node, counter));
      CO_LET(seen, co_await read_range(node, counter, 0, 10));
      co_return Result<>{};
    }));
    if (!counter) co_return;
    if (std::exchange(is_locked_, true)) world_.check(fail(EIO, "two programs hold one lock"));
    if (seen != std::to_string(counter_))
      world_.check(fail(EIO, "the counter is {}, not {}", seen, counter_));
    const std::string next = std::to_string(++counter_);
    co_await append("shared/log", next + "\n");
    world_.check(bare_.write("shared/counter", next));
    world_.check(co_await machine.perform([&](Node& node) -> Async<> {
      CO_TRY(co_await node.vfs.writer.write(counter, 0, next, false));
      is_locked_ = false;
      co_return co_await close_file(node, counter);
    }));
    if (world_.dice.one_in(2)) co_await pause();
  }
}

Task<> SharedStory::compete_for_names() {
  Dice& dice = world_.dice;
  for (int turn = 0; turn < 10; ++turn) {
    const std::string path = fmt::format("shared/{}", dice.below(2));
    const std::string bytes = any_bytes();
    const uint64_t kind = dice.below(6);
    if (kind == 0) co_await write(path, bytes);
    if (kind == 1) co_await write(path + ".tmp", bytes);
    if (kind == 1) co_await rename(path + ".tmp", path);
    if (kind == 2)
      act_outside("rewrite " + path, [&](const PlainUser& user) { return user.write(path, bytes); });
    if (kind == 3)
      act_outside("replace " + path, [&](const PlainUser& user) { return user.replace(path, bytes); });
    // As a script does that keeps files from being purged.
    if (kind == 4) co_await write("work/a", bytes);
    if (kind >= 4) act_outside("touch work/a", [](const PlainUser& user) { return user.touch("work/a"); });
    co_await pause(kTellingGap);
  }
}

Task<> SharedStory::read_through_changes(std::string path, std::string bytes) {
  Machine& machine = any_machine();
  const size_t half = std::min<size_t>(bytes.size() / 2, 1000);
  HandlePtr file;
  const auto expect = [&](uint64_t offset) -> Task<> {
    std::string read;
    const auto done = co_await machine.perform([&](Node& node) -> Async<> {
      CO_LET(read, co_await read_range(node, file, offset, half));
      co_return Result<>{};
    });
    if (read != bytes.substr(offset, half))
      world_.check(fail(EIO, "a reader of {} gets {}", path, done ? "the wrong bytes" : done.error().text()));
  };
  world_.check(co_await machine.perform([&](Node& node) -> Async<> {
    CO_LET(file, co_await open_file(node, path, O_RDONLY));
    co_return Result<>{};
  }));
  if (!file) co_return;
  auto starting = world_.dice.one_in(2) ? expect(0) : world_.loop.sleep(2s);
  co_await std::move(starting);

  const std::array<PlainCall, 5> changes{
      [&](const PlainUser& user) { return user.touch(path); },
      [&](const PlainUser& user) { return user.append(path, "more"); },
      [&](const PlainUser& user) { return user.link(path, path + ".link"); },
      [&](const PlainUser& user) { return user.rename(path, path + ".old"); },
      [&](const PlainUser& user) { return user.replace(path, "another"); }};
  const size_t change = world_.dice.below(changes.size());
  act_outside(fmt::format("change {} to {}", change, path), changes.at(change));
  co_await pause();
  co_await expect(bytes.size() - half);
  world_.check(co_await machine.perform([&](Node& node) { return close_file(node, file); }));
}

Result<> SharedStory::audit_checkpoints() const {
  const Picture shown = world_.store.picture_of("ck");
  for (const auto& [path, bytes] : shown) {
    if (!path.ends_with("/done") || path == "ck/0/done") continue;
    for (const char* const name : {"shard0", "shard1"}) {
      const auto shard = shown.find(path.substr(0, path.rfind('/') + 1) + name);
      if (shard == shown.end() || shard->second.size() != kShardSize)
        return fail(EIO, "{} marks a torn checkpoint", path);
    }
  }
  return {};
}

Task<> SharedStory::compare_mounts() {
  const Path top;
  const Picture wanted = bare_store_.picture();
  world_.check(co_await any_machine().perform(
      [&](Node& node) { return refresh_path(node.loop, node.metadata.names, top); }));
  for (Machine& machine : world_.machines) {
    world_.check(co_await machine.perform([&](Node& node) -> Async<> {
      for (const auto& [path, bytes] : wanted) {
        if (path.ends_with('/') || bytes.size() > kBulkSize) continue;
        const auto read = co_await read_file(node, path);
        if (!read || *read != bytes)
          co_return fail(EIO, "{} on rank {}: {}", path, machine.rank,
                         read ? "the wrong bytes" : read.error().text());
      }
      co_return Result<>{};
    }));
  }
}

Task<> SharedStory::tell() {
  Dice& dice = world_.dice;
  // Of two chunks, or of one.
  const std::string shard = std::string(dice.one_in(3) ? kBulkSize : 10, 'x') + std::string(2000, 'y');
  for (MemoryStore* const store : {&world_.store, &bare_store_}) store->put("data/shard", shard);
  while (!std::ranges::all_of(world_.machines, &Machine::is_well)) co_await world_.loop.sleep(10ms);
  world_.network.late = dice.one_in(2) ? 0 : 200;
  world_.network.repeated = dice.one_in(2) ? 0 : 50;
  world_.fails_only_changes = true;
  world_.store_failures = dice.one_in(2) ? 0 : 50;
  if (!dice.one_in(3)) world_.store.quota = 3 * kShardSize;

  const std::array<std::function<Task<>()>, 7> programs{
      [&] { return rotate_checkpoints(); },
      [&] { return shuffle("work/one/"); },
      [&] { return shuffle("work/two/"); },
      [&] { return count_under_lock(); },
      [&] { return count_under_lock(); },
      [&] { return compete_for_names(); },
      [&] { return read_through_changes("data/shard", shard); }};
  std::ignore = co_await for_each_concurrently(world_.loop, programs.size(), programs.size(),
                                               [&](size_t index) -> Async<> {
                                                 co_await programs.at(index)();
                                                 co_return Result<>{};
                                               });

  world_.store_failures = world_.network.late = world_.network.repeated = 0;
  const Outcome drained = co_await any_machine().drain(JobSession::Scope::kWholeJob);
  if (drained.status != kDone) world_.check(fail(EIO, "the drain has failed: {}", drained.message));
  if (const std::string found = difference(world_.store.picture(), bare_store_.picture()); !found.empty())
    world_.check(fail(EIO, "the store does not end as the bare one does:{}", found));
  co_await compare_mounts();
  co_await world_.end_job();
  world_.check(world_.check_for_hidden_files());
  for (const auto& [path, bytes] : world_.store.picture(true))
    counts["rescued versions"] += path.starts_with(".cistern/") && !path.ends_with('/') ? 1 : 0;
}

}  // namespace cistern::simulation
