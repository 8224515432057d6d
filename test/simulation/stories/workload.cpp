#include "test/simulation/stories/workload.hpp"

#include <ranges>

#include <spdlog/spdlog.h>

#include "test/simulation/world/calls.hpp"

namespace cistern::simulation {

Task<Machine*> Workload::any_machine() {
  for (;;) {
    Machine& machine = world_.machine(world_.dice.below(world_.nodes));
    if (machine.is_mounted() || halted_) co_return halted_ ? nullptr : &machine;
    co_await world_.loop.sleep(50ms);
  }
}

// Until what it had sent has arrived, or never will.
Task<> Workload::recover_from(Machine& machine, const Error& error) {
  spdlog::info("failed: {}", error.text());
  const bool is_explained =
      error.code == ECONNABORTED || error.code == EIO || error.code == ENOSPC || is_unreachable(error);
  if (!is_explained && !halted_)
    world_.check(fail(EIO, "a call on rank {} has failed: {}", machine.rank, error.text()));
  if (error.code != ECONNABORTED) machine.end(Machine::End::kKilled, 10ms);
  do {
    co_await world_.loop.sleep(200ms);
  } while (!halted_ && !machine.is_well());
}

Task<> Workload::change(std::string what, Picture next, Call call, int when_repeated) {
  if (halted_) co_return;
  world_.oracle.expect(std::move(next));
  for (bool repeats = false;; repeats = true) {
    Machine* const machine = co_await any_machine();
    if (machine == nullptr) co_return;
    spdlog::info("{} on rank {}", what, machine->rank);
    const auto done = co_await machine->perform(call);
    if (done || (repeats && done.error().code == when_repeated)) co_return;
    co_await recover_from(*machine, done.error());
  }
}

Task<> Workload::write(std::string path, std::string bytes, std::optional<uint64_t> offset) {
  Picture next = world_.oracle.present();
  if (offset) next[path].replace(*offset, bytes.size(), bytes);
  if (!offset) next[path] = bytes;
  bool may_be_closed = false;
  const bool syncs = always_syncs_ || world_.dice.one_in(4);
  const FileWrite writing{path, bytes, offset, syncs, [&] {
                            if (!std::exchange(may_be_closed, true)) world_.oracle.expect(next);
                          }};
  for (;;) {
    Machine* const machine = co_await any_machine();
    if (machine == nullptr) co_return;
    spdlog::info("write {} bytes to {} on rank {}", bytes.size(), path, machine->rank);
    writer_ = machine->rank;
    const auto done = co_await machine->perform([&](Node& node) { return write_file(node, writing); });
    if (done && syncs && !halted_) world_.oracle.note_durable();
    if (!done) co_await recover_from(*machine, done.error());
    writer_.reset();
    if (done) co_return;
    // What was half written must have been undone.
    if (!may_be_closed && !halted_) co_await verify(*machine, SIZE_MAX);
  }
}

Task<> Workload::make(std::string directory) {
  Picture next = world_.oracle.present();
  next[directory] = "";
  const Call call = [&](Node& node) { return make_directory(node, directory); };
  co_await change("make " + directory, std::move(next), call, EEXIST);
}

Task<> Workload::remove(std::string path) {
  Picture next = world_.oracle.present();
  next.erase(path);
  const Call call = [&](Node& node) { return remove_path(node, path); };
  co_await change("remove " + path, std::move(next), call, ENOENT);
}

Task<> Workload::rename(std::string from, std::string to) {
  Picture next;
  const auto moves = [&](const std::string& path) {
    return path == from || (from.ends_with('/') && path.starts_with(from));
  };
  for (const auto& [path, bytes] : world_.oracle.present()) {
    if (moves(path)) next[to + path.substr(from.size())] = bytes;
    if (!moves(path) && path != to) next[path] = bytes;
  }
  const Call call = [&](Node& node) { return rename_path(node, from, to); };
  co_await change(fmt::format("rename {} to {}", from, to), std::move(next), call, ENOENT);
}

std::string Workload::content(const std::string& path) {
  const size_t size = world_.dice.below(world_.cramped && world_.dice.one_in(3) ? 30'000 : 3000);
  return fmt::format("{} {:x}{}$", path, world_.dice.roll(), std::string(size, '.'));
}

Task<> Workload::save(int step) {
  const std::string checkpoint = fmt::format("ck/{}/", step);
  const std::string work = world_.dice.one_in(2) ? checkpoint : fmt::format("ck/{}.tmp/", step);
  co_await make(work);
  // As Orbax and zarr do: a folder inside, and files that take their names when they are whole.
  const bool is_nested = world_.dice.one_in(2);
  if (is_nested) co_await make(work + "parts/");
  for (int shard = 0; shard < Oracle::kShards; ++shard) {
    const std::string path = fmt::format("{}shard{}", work, shard);
    const std::string first = is_nested && world_.dice.one_in(2) ? work + "parts/partial" : path;
    co_await write(first, content(fmt::format("{}shard{}", checkpoint, shard)));
    if (first != path) co_await rename(first, path);
    if (is_nested && world_.dice.one_in(2)) co_await write(work + "parts/index", content(path));
  }
  auto committing = work == checkpoint ? write(work + "done", "done") : rename(work, checkpoint);
  co_await std::move(committing);

  const std::string pointer = world_.dice.one_in(2) ? "ck/latest" : "ck/latest.tmp";
  co_await write(pointer, checkpoint);
  if (pointer != "ck/latest") co_await rename(pointer, "ck/latest");

  const std::string old = fmt::format("ck/{}/", step - 1);
  if (world_.oracle.present().contains(old + "done")) co_await remove(old + "done");
  const Picture present = world_.oracle.present();
  for (const std::string& path : std::views::keys(present) | std::views::reverse) {
    if (path.starts_with(old)) co_await remove(path);
  }
}

// On few names, so that they are used again and again.
Task<> Workload::shuffle() {
  Dice& dice = world_.dice;
  const Picture present = world_.oracle.present();
  const auto any_directory = [&] { return fmt::format("work/d{}/", dice.below(2)); };
  const auto any_file = [&] {
    const std::string directory = any_directory();
    return (present.contains(directory) && dice.one_in(2) ? directory : "work/") +
           static_cast<char>('a' + dice.below(3));
  };
  const std::string file = any_file();
  const std::string other_file = any_file();
  const std::string directory = any_directory();
  const std::string other_directory = any_directory();
  const uint64_t kind = dice.below(8);

  if (kind == 0 && !present.contains(directory)) {
    co_await make(directory);
  } else if (kind == 0 && !present.contains(other_directory)) {
    co_await rename(directory, other_directory);
  } else if (kind == 0 && (present.upper_bound(directory) == present.end() ||
                           !present.upper_bound(directory)->first.starts_with(directory))) {
    co_await remove(directory);
  } else if (kind <= 2 || !present.contains(file)) {
    co_await write(file, content(file));
  } else if (kind == 3) {
    co_await remove(file);
  } else if (kind <= 5 && file != other_file) {
    co_await rename(file, other_file);
  } else {
    co_await write(file, fmt::format("{:x}", dice.roll()), present.at(file).size());
  }
}

Task<> Workload::verify(Machine& machine, size_t files) {
  std::vector<std::pair<std::string, std::string>> wanted(world_.oracle.present().begin(),
                                                          world_.oracle.present().end());
  for (size_t index = 0; index < std::min(files, wanted.size()); ++index) {
    const size_t chosen = files < wanted.size() ? world_.dice.below(wanted.size()) : index;
    const std::string& path = wanted[chosen].first;
    const std::string& bytes = wanted[chosen].second;
    // A node reads its own buffer unchecked.
    if (path.ends_with('/') || world_.damaged.contains(machine.rank)) continue;
    std::string found;
    const auto read = co_await machine.perform([&](Node& node) -> Async<> {
      CO_LET(found, co_await read_file(node, path));
      co_return Result<>{};
    });
    if (!read) spdlog::info("can't read {} on rank {}: {}", path, machine.rank, read.error().text());
    const bool is_excused = failed_with(read, ECONNABORTED) || world_.damaged.contains(machine.rank) ||
                            (!read && world_.may_fail_reads(machine, path));
    if (halted_ && world_.may_have_lost) co_return;
    if (!is_excused && (!read || found != bytes))
      world_.check(fail(EIO, "{} on rank {} {}", path, machine.rank,
                        read ? "has the wrong bytes" : "can't be read: " + read.error().text()));
  }
}

Task<> Workload::run() {
  Dice& dice = world_.dice;
  for (int step = 1, turn = 0; turn < 16 && !halted_; ++turn) {
    if (dice.one_in(3)) co_await world_.loop.sleep(dice.between(0s, 3s));
    Machine* const reader = co_await any_machine();
    if (reader == nullptr) break;
    co_await verify(*reader, 2);
    if (halted_) break;
    auto working = turn % 5 == 1 ? save(step++) : shuffle();
    co_await std::move(working);
  }
}

}  // namespace cistern::simulation
