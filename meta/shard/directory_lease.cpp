#include "meta/shard/directory_lease.hpp"

#include "meta/kv/database.hpp"

namespace cistern::meta {
namespace {

bool reaches(const std::optional<std::string>& end, const std::string& name) { return !end || name <= *end; }

std::optional<Entry> find_in(const std::map<std::string, std::string>& rows, const std::string& name) {
  const auto row = rows.find(name);
  return row == rows.end() ? std::nullopt : std::optional(parse_row<Entry>(row->second));
}

}  // namespace

DirectoryLease::~DirectoryLease() {
  if (listing_) listing_->is_current = false;
}

void DirectoryLease::add(const Page& page) {
  if (!page.reaches_end() && page.entries().empty()) return;
  for (const Entry& entry : page.entries()) entries_.emplace(entry.name(), entry.SerializeAsString());
  page_starts_.insert(page.first());
  longest_page_ = std::max<size_t>(longest_page_, page.entries_size());
  std::string first = page.first();
  End end;
  if (!page.reaches_end()) end = page.entries().rbegin()->name();

  auto range = covered_.upper_bound(first);
  if (range != covered_.begin() && reaches(std::prev(range)->second, first)) first = (--range)->first;
  for (; range != covered_.end() && reaches(end, range->first); range = covered_.erase(range)) {
    if (end && reaches(range->second, *end)) end = range->second;
  }
  covered_.emplace(std::move(first), std::move(end));
}

void DirectoryLease::update(const Entry& entry) {
  const auto held = entries_.find(entry.name());
  if (held == entries_.end()) return;
  const auto known = parse_row<Entry>(held->second);
  if (known.id() == entry.id() && is_newer(entry, known)) held->second = entry.SerializeAsString();
}

std::shared_ptr<const Listing> DirectoryLease::listing() {
  // A listing begins just after the empty name.
  const std::string first(1, '\0');
  if (listing_ || is_busy || covered_.size() != 1 || covered_.begin()->first > first ||
      covered_.begin()->second)
    return listing_;
  listing_ = std::make_shared<Listing>();
  listing_->items.reserve(entries_.size());
  for (const auto& [name, row] : entries_) {
    const auto entry = parse_row<Entry>(row);
    if (!entry.removed()) listing_->items.push_back({name, id_of(entry), entry.mode()});
  }
  return listing_;
}

Page DirectoryLease::page_around(const std::string& name) const {
  const std::string& start = *std::prev(page_starts_.upper_bound(name));
  Page page = *read(start, longest_page_);
  // That may have been a short page inside an earlier one.
  if (!page.reaches_end() && page.entries().rbegin()->name() < name) page = *read(name, longest_page_);
  return page;
}

bool DirectoryLease::covers(const std::string& name) const {
  const auto after = covered_.upper_bound(name);
  return after != covered_.begin() && reaches(std::prev(after)->second, name);
}

std::optional<Entry> DirectoryLease::find(const std::string& name) const { return find_in(entries_, name); }

std::optional<Entry> DirectoryLease::find_pinned(const std::string& name) const {
  return find_in(pinned_, name);
}

std::optional<Page> DirectoryLease::read(const std::string& from, size_t limit) const {
  if (!covers(from)) return std::nullopt;
  const End& end = std::prev(covered_.upper_bound(from))->second;
  Page page;
  page.set_first(from);
  page.set_leased(true);
  page.set_busy(is_busy);
  auto entry = entries_.lower_bound(from);
  for (; entry != entries_.end() && reaches(end, entry->first) && limit > 0; ++entry, --limit) {
    *page.add_entries() = parse_row<Entry>(entry->second);
  }
  page.set_reaches_end(!end && entry == entries_.end());
  return page;
}

}  // namespace cistern::meta
