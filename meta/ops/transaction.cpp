#include "meta/ops/transaction.hpp"

#include <set>

#include "meta/model/layout.hpp"

namespace cistern::meta {
namespace {

Entry as_the_drain_knows_it(Entry named) {
  named.mutable_content()->clear_extents();
  named.clear_writers();
  if (named.linked()) named.set_file(named.id());
  named.set_id(link_of(named));
  named.clear_link();
  return named;
}

}  // namespace

Transaction::Transaction(const Journal& journal, const Change& change)
    : journal_(journal), change_(change), seq_(journal.last_seq() + 1) {
  for (const Entry& known : change.known()) adopt(known);
}

void Transaction::adopt(const Entry& known) {
  const auto heard = std::ranges::find(mutation_.adopted, known.id(), &Entry::id);
  const auto present = heard != mutation_.adopted.end() ? *heard : journal_.object(id_of(known));
  if (!present || (present->seq() == 0 && !known.linked() && is_newer(known, *present))) {
    mutation_.adopted.push_back(known);
  }
  const DentryKey place = dentry_of(known);
  if (!known.linked() || journal_.named(place) || std::ranges::count(adopted_names_, place, dentry_of) > 0)
    return;
  Entry& name = adopted_names_.emplace_back(present.value_or(known));
  move_to(name, place);
  name.set_link(present ? raw(backing_id(stable_hash({known.id(), known.parent()}, known.name())))
                        : known.id());
  if (present) mutation_.adopted.push_back(as_the_drain_knows_it(name));
  note_link(name);
}

std::optional<Entry> Transaction::object(FileId id) const {
  const auto adopted = std::ranges::find(mutation_.adopted, id, id_of);
  return adopted != mutation_.adopted.end() ? *adopted : journal_.object(id);
}

std::optional<Entry> Transaction::child(const DentryKey& place) const {
  if (auto entry = journal_.named(place)) return entry->removed() ? std::nullopt : entry;
  const auto name = std::ranges::find(adopted_names_, place, dentry_of);
  if (name != adopted_names_.end()) return *name;
  const auto known = std::ranges::find(change_.known(), place, dentry_of);
  if (known == change_.known().end()) return std::nullopt;
  return *known;
}

Result<Entry> Transaction::directory(FileId id) const {
  auto entry = object(id);
  if (!entry || entry->removed()) return fail(ENOENT);
  if (!is_directory(*entry)) return fail(ENOTDIR);
  return std::move(*entry);
}

Entry Transaction::under_a_name(Entry file) const {
  if (!file.linked()) return file;
  const auto latest = [&](const Entry& link) {
    const auto changed = std::find_if(mutation_.links.rbegin(), mutation_.links.rend(),
                                      [&](const Entry& other) { return other.id() == link.id(); });
    return changed == mutation_.links.rend() ? link : *changed;
  };
  auto link = journal_.find_link(id_of(file), [&](const Entry& other) { return !latest(other).removed(); });
  for (const Entry& fresh : mutation_.links) {
    if (!link && file_of(fresh) == id_of(file) && !latest(fresh).removed()) link = fresh;
  }
  file.set_removed(!link);
  if (link) move_to(file, dentry_of(latest(*link)));
  file.set_link(link ? link->id() : 0);
  return file;
}

void Transaction::touch(const Entry& directory, int subdirectories) {
  Entry& entry = directories_.try_emplace(id_of(directory), directory, directory).first->second.first;
  entry.set_mtime(change_.time());
  // Some file systems don't count subdirectories.
  if (entry.links() >= 2) entry.set_links(entry.links() + subdirectories);
}

void Transaction::mark_changed(Entry& entry) {
  entry.set_seq(seq_);
  entry.set_checked(change_.time());
  entry.clear_unsettled();
  mutation_.objects.push_back(entry);
}

void Transaction::update(Entry& entry, const Entry& before) {
  mark_changed(entry);
  if (entry.removed() && !entry.linked()) return;
  Effect& effect = mutation_.effects.emplace_back();
  *effect.mutable_entry() = entry;
  effect.set_everywhere(entry.linked());
  // Nodes check a directory's permissions by what they have of it.
  effect.set_in_kernels(kernels_keep_attributes(before) ||
                        (is_directory(entry) && change_.has_set_attributes()));
}

Effect& Transaction::name(Entry& entry, const Entry& before) {
  update(entry, before);
  if (!entry.linked()) return mutation_.effects.back();
  note_link(entry);
  Effect& effect = mutation_.effects.emplace_back();
  *effect.mutable_entry() = entry;
  return effect;
}

Entry Transaction::unname(const Entry& loser) {
  Entry gone = loser;
  gone.set_removed(true);
  if (loser.linked()) note_link(gone);
  Entry entry = loser;
  entry.set_vanished(change_.has_observe() && !change_.observe().reverts() && loser.links() <= 1);
  entry.set_ctime(change_.time());
  entry.set_links(loser.linked() && loser.links() > 0 ? loser.links() - 1 : 0);
  // The count may be from before someone else made a name that the job has used since.
  if (entry.linked() && entry.links() == 0 && !under_a_name(entry).removed()) entry.set_links(1);
  entry.set_removed(entry.links() == 0);
  if (entry.removed()) drop_blobs(entry, {});
  update(entry, loser);
  record_.set_loser(loser.id());
  record_.set_orphaned(is_file(entry) && under_a_name(entry).removed());
  entry.set_removed(true);
  return entry;
}

Effect& Transaction::free_name(const Entry& loser) {
  Effect& effect = mutation_.effects.emplace_back();
  move_to(*effect.mutable_entry(), dentry_of(loser));
  effect.mutable_entry()->set_removed(true);
  effect.mutable_entry()->set_seq(seq_);
  displace(effect, loser);
  return effect;
}

void Transaction::displace(Effect& effect, const Entry& loser) {
  effect.set_displaced(loser.id());
  if (kernels_keep_name(loser)) effect.set_in_kernels(true);
}

void Transaction::note_link(const Entry& named) { mutation_.links.push_back(as_the_drain_knows_it(named)); }
void Transaction::note_published(const Entry& named) {
  mutation_.published.push_back(as_the_drain_knows_it(named));
}

void Transaction::drop_blobs(const Entry& before, const Entry& after) {
  std::set<uint64_t> seen{raw(kHole)};
  for (const StoredExtent& stored_extent : after.content().extents()) seen.insert(stored_extent.blob());
  for (const StoredExtent& stored_extent : before.content().extents()) {
    if (seen.insert(stored_extent.blob()).second) *record_.add_dropped() = stored_extent;
  }
}

Record& Transaction::record(Record::Kind kind, const Entry& named) {
  record_.set_seq(seq_);
  record_.set_kind(kind);
  record_.set_origin(change_.origin());
  record_.set_time(change_.time());
  *record_.mutable_entry() = as_the_drain_knows_it(named);
  return record_;
}

Mutation Transaction::finish() {
  if (mutation_.objects.empty()) return {};
  for (auto& [id, states] : directories_) {
    states.first.set_ctime(change_.time());
    update(states.first, states.second);
  }
  for (Effect& effect : mutation_.effects) {
    effect.set_outside(change_.has_observe());
    if (effect.outside()) effect.set_in_kernels(true);
  }
  mutation_.seq = seq_;
  if (record_.seq() != 0) mutation_.record = std::move(record_);
  return std::move(mutation_);
}

}  // namespace cistern::meta
