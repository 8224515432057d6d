#include "fs/vfs/names/directory_cursor.hpp"

namespace cistern::fs {

namespace {

constexpr size_t kRememberedNames = 65536;

}  // namespace

std::shared_ptr<const Listing> DirectoryCursor::try_read(bool from_start) {
  auto recent = from_start ? tree_.recent_listing(*directory_) : nullptr;
  const auto listing = listing_.lock();
  if (from_start) listing->swap(recent);
  return *listing;
}

Async<std::vector<Entry>> DirectoryCursor::read(uint64_t position, size_t limit) {
  if (position == 0) began_ = Clock::now();
  if (position < first_) {
    first_ = 0;
    names_ = {""};
  }
  // Only a seek goes round more than once.
  for (;;) {
    const uint64_t start = std::min(position, first_ + names_.size() - 1);
    const std::string after = names_[start - first_];
    CO_LET(auto entries, co_await tree_.list_after(directory_, after, limit));
    names_.resize(std::clamp<uint64_t>(start + 1, first_ + 1, first_ + names_.size()) - first_);
    for (const Entry& entry : entries) names_.push_back(entry.name());
    for (; names_.size() > kRememberedNames; ++first_) names_.pop_front();
    if (entries.empty()) tree_.note_listed(*directory_, began_);
    if (start != position && !entries.empty()) continue;
    if (entries.empty()) co_return entries;
    CursorNote note;
    note.add_names(after);
    for (const Entry& entry : entries) note.add_names(entry.name());
    write_note(std::move(note), position);
    co_return entries;
  }
}

void DirectoryCursor::note_given(const Listing& listing, uint64_t from, uint64_t to) {
  if (from == to) return;
  CursorNote note;
  note.add_names(from == 0 ? "" : listing.items[from - 1].name);
  for (uint64_t position = from; position < to; ++position) note.add_names(listing.items[position].name);
  write_note(std::move(note), from);
}

void DirectoryCursor::write_note(CursorNote note, uint64_t first) {
  note.set_handle(handle_);
  note.set_first(first);
  note_ = ledger_.add(note);
}

void DirectoryCursor::inherit(const CursorNote& known, Ledger::Note note) {
  first_ = known.first();
  names_.assign(known.names().begin(), known.names().end());
  note_ = std::move(note);
}

DirectoryCursors::DirectoryCursors(NamespaceOps& tree, Ledger& ledger) : tree_(tree), ledger_(ledger) {
  ledger.take<CursorNote>([&](const CursorNote& known, Ledger::Note note) {
    table_.lock()->inherited[known.handle()] = {known, std::move(note)};
  });
}

std::shared_ptr<DirectoryCursor> DirectoryCursors::at(uint64_t handle, const InodePtr& directory) {
  const auto table = table_.lock();
  auto& cursor = table->cursors[handle];
  if (!cursor) cursor = std::make_shared<DirectoryCursor>(tree_, ledger_, directory, handle);
  if (auto known = table->inherited.extract(handle))
    cursor->inherit(known.mapped().first, std::move(known.mapped().second));
  return cursor;
}

void DirectoryCursors::release(uint64_t handle) {
  std::shared_ptr<DirectoryCursor> released;  // ends after the lock is released
  const auto table = table_.lock();
  if (auto cursor = table->cursors.extract(handle)) released = std::move(cursor.mapped());
  table->inherited.erase(handle);
}

}  // namespace cistern::fs
