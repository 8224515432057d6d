#include "meta/sequencer/busy_directories.hpp"

#include <ranges>

namespace cistern::meta {
namespace {

// A spell ends after this long without a change.
constexpr Duration kCalmAfter = 1s;
constexpr size_t kEntriesInUpdate = 1024;
// A spell may last as long as the job.
constexpr size_t kMostPinned = 65536;

uint64_t digest_for_walks(const Entry& entry) {
  return entry.removed() ? 0 : stable_hash({entry.id(), entry.mode(), entry.uid(), entry.gid()});
}

}  // namespace

BusyDirectories::BusyDirectories(Term& term) : term_(term), cluster_(term.cluster()) {
  term.serve(this, &BusyDirectories::on_catch_up);
  term.on_epoch([this](const Epoch&) {
    for (const auto& [directory, spell] : std::exchange(spells_, {})) end(*spell);
  });
}

void BusyDirectories::end(Spell& spell) {
  spell.has_ended = true;
  spell.progressed.notify_all();
  spell.wanted.notify_all();
}

Task<bool> BusyDirectories::defer(const Entry& entry) {
  const FileId directory = parent_of(entry);
  while (contains(directory) && spells_.at(directory)->is_ending) {
    const SpellPtr ending = spells_.at(directory);
    co_await ending->progressed.wait();
  }
  if (!term_.is_active() || !cluster_.is_installed()) co_return false;
  if (!contains(directory)) {
    BusyUpdate update;
    update.set_directory(raw(directory));
    update.set_epoch(cluster_.epoch().number());
    update.set_spell(++last_spell_);
    spells_[directory] = std::make_shared<Spell>(AsyncCondVar(term_.loop()), AsyncCondVar(term_.loop()));
    term_.spawn([this, spell = spells_.at(directory), update] { return follow(spell, update); });
  }
  const SpellPtr spell = spells_.at(directory);
  spell->is_filling = !entry.removed();
  if (const auto pinned = spell->pinned.find(entry.name());
      pinned != spell->pinned.end() && pinned->second != digest_for_walks(entry))
    co_return false;
  if (Entry& queued = spell->queued[entry.name()]; queued.seq() < entry.seq()) queued = entry;
  ++spell->deferred;
  spell->changed = Clock::now();
  if (spell->queued.size() >= kEntriesInUpdate) spell->wanted.notify_all();
  while (!spell->has_begun && !spell->has_ended) co_await spell->progressed.wait();
  co_return spell->has_begun;
}

// One that is being emptied is about to go, and a pin would only cost that a recall.
bool BusyDirectories::pin(const Entry& subdirectory) {
  const auto inner = spells_.find(id_of(subdirectory));
  const auto outer = spells_.find(parent_of(subdirectory));
  if (inner == spells_.end() || !inner->second->is_filling || outer == spells_.end()) return false;
  Spell& spell = *outer->second;
  if (subdirectory.removed() || spell.is_ending || spell.pinned.size() == kMostPinned) return false;
  const uint64_t digest = digest_for_walks(subdirectory);
  return spell.pinned.try_emplace(subdirectory.name(), digest).first->second == digest;
}

Task<> BusyDirectories::follow(SpellPtr spell, BusyUpdate update) {
  update.set_is_first(true);
  spell->has_begun = co_await tell_home(*spell, update);
  update.clear_is_first();
  while (spell->has_begun && !spell->has_ended && !update.is_last()) {
    spell->progressed.notify_all();
    const Duration until_calm = spell->changed + kCalmAfter - Clock::now();
    if (until_calm > 0s && spell->awaited <= spell->delivered && spell->queued.size() < kEntriesInUpdate) {
      co_await spell->wanted.wait(until_calm);
      continue;
    }
    const uint64_t deferred = spell->deferred;
    spell->is_ending = until_calm <= 0s;
    auto queued = std::exchange(spell->queued, {});
    do {
      update.clear_entries();
      for (size_t bytes = 0; !queued.empty() && bytes < kBulkSize; queued.erase(queued.begin()))
        bytes += (*update.add_entries() = std::move(queued.begin()->second)).ByteSizeLong();
      update.set_is_last(spell->is_ending && queued.empty());
      // A home that can't store them answers no further question.
      std::ignore = co_await tell_home(*spell, update);
    } while (!queued.empty());
    spell->delivered = deferred;
  }
  if (!spell->has_ended) spells_.erase(FileId{update.directory()});
  end(*spell);
}

Task<bool> BusyDirectories::tell_home(const Spell& spell, const BusyUpdate& update) {
  while (!spell.has_ended) {
    const auto told =
        co_await cluster_.call_with_retry(home_of(cluster_.epoch(), update.directory()), update);
    if (told || told.error().kind == ErrorKind::kErrno) co_return told.has_value();
    if (!spell.has_ended) co_await cluster_.epoch_changed().wait(50ms);
  }
  co_return false;
}

Task<> BusyDirectories::await_delivery(SpellPtr spell) {
  const uint64_t awaited = spell->awaited;
  spell->wanted.notify_all();
  while (spell->delivered < awaited && !spell->has_ended) co_await spell->progressed.wait();
}

Task<> BusyDirectories::catch_up() {
  const auto all = std::views::values(spells_);
  const std::vector<SpellPtr> spells(all.begin(), all.end());
  for (const SpellPtr& spell : spells) {
    spell->awaited = spell->deferred;
    spell->wanted.notify_all();
  }
  for (const SpellPtr& spell : spells) co_await await_delivery(spell);
}

Async<> BusyDirectories::on_catch_up(const CatchUp& request) {
  if (const auto found = spells_.find(FileId{request.directory()}); found != spells_.end()) {
    found->second->awaited = found->second->deferred;
    co_await await_delivery(found->second);
  }
  if (request.epoch() != cluster_.epoch().number()) co_return fail(ErrorKind::kWrongNode);
  co_return Result<>{};
}

}  // namespace cistern::meta
