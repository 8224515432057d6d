#include "meta/ops/ruling.hpp"

#include <set>

#include "meta/model/layout.hpp"

namespace cistern {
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

Ruling::Ruling(const Ledger& ledger, const Change& change)
    : ledger_(ledger), change_(change), seq_(ledger.last_seq() + 1) {
  for (const Entry& known : change.known()) adopt(known);
}

void Ruling::adopt(const Entry& known) {
  const auto heard = std::ranges::find(decision_.adopted, known.id(), &Entry::id);
  const auto present = heard != decision_.adopted.end() ? *heard : ledger_.object(id_of(known));
  if (!present || (present->seq() == 0 && !known.linked() && is_newer(known, *present))) {
    decision_.adopted.push_back(known);
  }
  const Place place = place_of(known);
  if (!known.linked() || ledger_.named(place) || std::ranges::count(adopted_names_, place, place_of) > 0)
    return;
  Entry& name = adopted_names_.emplace_back(present.value_or(known));
  move_to(name, place);
  name.set_link(present ? raw(backing_id(stable_hash({known.id(), known.parent()}, known.name())))
                        : known.id());
  if (present) decision_.adopted.push_back(as_the_drain_knows_it(name));
  note_link(name);
}

std::optional<Entry> Ruling::object(FileId id) const {
  const auto adopted = std::ranges::find(decision_.adopted, id, id_of);
  return adopted != decision_.adopted.end() ? *adopted : ledger_.object(id);
}

std::optional<Entry> Ruling::child(const Place& place) const {
  if (auto entry = ledger_.named(place)) return entry->removed() ? std::nullopt : entry;
  const auto name = std::ranges::find(adopted_names_, place, place_of);
  if (name != adopted_names_.end()) return *name;
  const auto known = std::ranges::find(change_.known(), place, place_of);
  if (known == change_.known().end()) return std::nullopt;
  return *known;
}

Result<Entry> Ruling::directory(FileId id) const {
  auto entry = object(id);
  if (!entry || entry->removed()) return fail(ENOENT);
  if (!is_directory(*entry)) return fail(ENOTDIR);
  return std::move(*entry);
}

Entry Ruling::under_a_name(Entry file) const {
  if (!file.linked()) return file;
  const auto latest = [&](const Entry& link) {
    const auto changed = std::find_if(decision_.links.rbegin(), decision_.links.rend(),
                                      [&](const Entry& other) { return other.id() == link.id(); });
    return changed == decision_.links.rend() ? link : *changed;
  };
  auto link = ledger_.find_link(id_of(file), [&](const Entry& other) { return !latest(other).removed(); });
  for (const Entry& fresh : decision_.links) {
    if (!link && file_of(fresh) == id_of(file) && !latest(fresh).removed()) link = fresh;
  }
  file.set_removed(!link);
  if (link) move_to(file, place_of(latest(*link)));
  file.set_link(link ? link->id() : 0);
  return file;
}

void Ruling::touch(const Entry& directory, int subdirectories) {
  Entry& entry = directories_.try_emplace(id_of(directory), directory, directory).first->second.first;
  entry.set_mtime(change_.time());
  // Some file systems don't count subdirectories.
  if (entry.links() >= 2) entry.set_links(entry.links() + subdirectories);
}

void Ruling::stamp(Entry& entry) {
  entry.set_seq(seq_);
  entry.set_checked(change_.time());
  entry.clear_unsettled();
  decision_.objects.push_back(entry);
}

void Ruling::update(Entry& entry, const Entry& before) {
  stamp(entry);
  if (entry.removed() && !entry.linked()) return;
  Effect& effect = decision_.effects.emplace_back();
  *effect.mutable_entry() = entry;
  effect.set_everywhere(entry.linked());
  // Nodes check a directory's permissions by what they have of it.
  effect.set_in_kernels(kernels_keep_attributes(before) ||
                        (is_directory(entry) && change_.has_set_attributes()));
}

Effect& Ruling::name(Entry& entry, const Entry& before) {
  update(entry, before);
  if (!entry.linked()) return decision_.effects.back();
  note_link(entry);
  Effect& effect = decision_.effects.emplace_back();
  *effect.mutable_entry() = entry;
  return effect;
}

Entry Ruling::unname(const Entry& loser) {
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

Effect& Ruling::free_name(const Entry& loser) {
  Effect& effect = decision_.effects.emplace_back();
  move_to(*effect.mutable_entry(), place_of(loser));
  effect.mutable_entry()->set_removed(true);
  effect.mutable_entry()->set_seq(seq_);
  displace(effect, loser);
  return effect;
}

void Ruling::displace(Effect& effect, const Entry& loser) {
  effect.set_displaced(loser.id());
  if (kernels_keep_name(loser)) effect.set_in_kernels(true);
}

void Ruling::note_link(const Entry& named) { decision_.links.push_back(as_the_drain_knows_it(named)); }
void Ruling::note_landed(const Entry& named) { decision_.landed.push_back(as_the_drain_knows_it(named)); }

void Ruling::drop_blobs(const Entry& before, const Entry& after) {
  std::set<uint64_t> seen{raw(kHole)};
  for (const Extent& extent : after.content().extents()) seen.insert(extent.blob());
  for (const Extent& extent : before.content().extents()) {
    if (seen.insert(extent.blob()).second) *record_.add_dropped() = extent;
  }
}

Record& Ruling::record(Record::Kind kind, const Entry& named) {
  record_.set_seq(seq_);
  record_.set_kind(kind);
  record_.set_origin(change_.origin());
  record_.set_time(change_.time());
  *record_.mutable_entry() = as_the_drain_knows_it(named);
  return record_;
}

Decision Ruling::finish() {
  if (decision_.objects.empty()) return {};
  for (auto& [id, states] : directories_) {
    states.first.set_ctime(change_.time());
    update(states.first, states.second);
  }
  for (Effect& effect : decision_.effects) {
    effect.set_outside(change_.has_observe());
    if (effect.outside()) effect.set_in_kernels(true);
  }
  decision_.seq = seq_;
  if (record_.seq() != 0) decision_.record = std::move(record_);
  return std::move(decision_);
}

}  // namespace cistern
