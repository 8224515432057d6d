#include "fs/drain/stall/salvage.hpp"

#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {

// New things that would pass for complete, or say that something else is.
std::set<FileId> Salvage::find_tainted(const std::set<FileId>& lost,
                                       const std::map<FileId, Entry>& objects) const {
  std::set<FileId> tainted;
  for (const auto& [id, object] : objects) {
    const auto published = tree_.present(id);
    const bool is_missing = lost.contains(id) || (published && dentry_of(*published) != dentry_of(object));
    if (!is_missing) continue;
    tainted.insert(id);
    for (auto above = journal_.object(parent_of(object)); above && made_by_job(id_of(*above));
         above = journal_.object(parent_of(*above)))
      tainted.insert(id_of(*above));
  }

  const auto stem_of = [](const Entry& entry, const std::string& name) {
    return DentryKey(parent_of(entry), name.substr(0, name.find_first_of("./", 1)));
  };
  std::set<DentryKey> stems;
  for (const auto& [id, object] : objects) {
    if (tainted.contains(id)) stems.insert(stem_of(object, object.name()));
  }
  // A marker is in one of those directories, or is named like what it marks: `ckpt-2.index`, `ckpt-2.data`.
  for (const auto& [id, object] : objects) {
    const bool points_at_one = S_ISLNK(object.mode()) && stems.contains(stem_of(object, object.target()));
    if (points_at_one || (!is_directory(object) && (tainted.contains(parent_of(object)) ||
                                                    stems.contains(stem_of(object, object.name())))))
      tainted.insert(id);
  }
  return tainted;
}

// `tree` has `top` and all below it, parents first. Returns false if its name is taken or refused.
Async<bool> Salvage::promote(Entry top, std::vector<Entry> tree) {
  for (Entry& entry : tree) {
    const Path path = rescue_.path_for(id_of(entry));
    if (path.back() != entry.name() && id_of(entry) != id_of(top)) co_return false;
    if (is_file(entry)) {
      const auto copy = rescue_.copies().find(id_of(entry));
      if (copy != rescue_.copies().end() && !copy->second.whole) co_return false;
      entry.set_removed(copy == rescue_.copies().end());
      entry.set_content_seq(entry.removed() ? 0 : copy->second.version);
      if (!entry.removed()) *entry.mutable_base() = copy->second.found.base();
      continue;
    }
    const Path above(path.begin(), path.end() - 1);
    CO_TRY(co_await rescue_.location().make_directories(is_directory(entry) ? path : above));
    CO_TRY(co_await tree_.at_path(above, [&](const BackingFile& directory) -> Result<> {
      if (auto made = directory.make(path.back(), entry); !failed_with(made, EEXIST)) TRY(made);
      LET(const Entry found, directory.stat_afresh(path.back()));
      *entry.mutable_base() = found.base();
      return set_attributes_leniently(directory, path.back(), found, entry);
    }));
  }
  // A file that is still being written for the first time.
  if (tree.front().removed()) co_return journal_.set_published(tree.front()).has_value();

  const Path from = rescue_.path_for(id_of(top));
  const Path above(from.begin(), from.end() - 1);
  CO_LET(const Path to, journal_.published_path(parent_of(top)));
  const auto moved =
      co_await tree_.between(above, to, [&](const BackingFile& source, const BackingFile& destination) {
        return rename_over(source, from.back(), tree.front().base().identity(), destination, top.name(),
                           std::nullopt);
      });
  if (!moved && is_transient(moved.error())) co_return Failure(moved.error());
  if (!moved) co_return false;
  tree_.note_addition(parent_of(top));
  Batch batch;
  for (Entry& entry : tree) {
    entry.clear_content();
    Journal::put_published(batch, entry);
    rescue_.copies().erase(id_of(entry));
  }
  CO_TRY(journal_.write(batch));
  co_return true;
}

Async<Salvage::GiveUpResult> Salvage::settle(bool publishes) {
  const std::set<FileId>& lost = rescue_.lost();
  GiveUpResult settlement;
  std::map<FileId, Entry> objects;
  std::map<FileId, Seq> last_records;
  for (const Record& record : journal_.pending().all()) {
    const FileId id = id_of(record.entry());
    settlement.outdated.insert(dentry_of(record.entry()));
    if (record.kind() == Record::RENAME)
      settlement.outdated.emplace(FileId{record.old_parent()}, record.old_name());
    if (auto object = journal_.object(id); object && !object->removed()) objects[id] = std::move(*object);
    last_records[id] = record.seq();
  }
  const std::set<FileId> tainted = find_tainted(lost, objects);

  // Each new thing in a directory that exists, in the order in which the job finished them.
  std::multimap<FileId, const Entry*> children;
  for (const auto& [id, object] : objects) children.emplace(parent_of(object), &object);
  std::map<Seq, std::vector<Entry>> trees;
  for (const auto& [id, object] : objects) {
    if (!publishes || tree_.present(id) || !tree_.present(parent_of(object)) || tainted.contains(id))
      continue;
    std::vector<Entry> tree{object};
    Seq last = 0;
    for (size_t index = 0; index < tree.size(); ++index) {
      last = std::max(last, last_records.at(id_of(tree[index])));
      const auto [from, to] = children.equal_range(id_of(tree[index]));
      for (auto child = from; child != to; ++child) tree.push_back(*child->second);
    }
    // A further name of a file has no content of its own to be copied.
    const auto is_further_name = [&](const Entry& entry) {
      return entry.linked() && !rescue_.copies().contains(id_of(entry));
    };
    if (std::ranges::none_of(tree, is_further_name)) trees[last] = std::move(tree);
  }
  for (const auto& [last, tree] : trees) {
    const size_t before = rescue_.copies().size();
    CO_TRY(co_await promote(tree.front(), tree));
    settlement.published += before - rescue_.copies().size();
  }
  CO_TRY(co_await tree_.sync_additions());

  std::set<FileId> in_place;
  for (const auto& [id, object] : objects) {
    const auto published = journal_.published(id);
    const bool is_unfinished = published && published->removed() && published->content_seq() == 0 &&
                               tree_.present(parent_of(object));
    const bool stands =
        published && (!published->removed() || is_unfinished) && dentry_of(*published) == dentry_of(object);
    // A linked file lives on when it loses a name.
    const auto named = object.linked() ? journal_.named(dentry_of(object)) : std::nullopt;
    const bool has_name = !object.linked() || (named && !named->removed() && link_of(*named) == raw(id));
    if (stands && has_name && !lost.contains(id) && !rescue_.copies().contains(id)) in_place.insert(id);
    settlement.outdated.insert(dentry_of(object));
  }
  for (const Record& record : journal_.pending().all()) {
    const FileId id = id_of(record.entry());
    if (!in_place.contains(id)) continue;
    settlement.outdated.erase(dentry_of(objects.at(id)));
    if (is_unconfirmed(record) && record.seq() > journal_.published(id)->content_seq())
      settlement.kept.insert(record.seq());
  }
  for (const auto& [id, object] : objects) {
    if (!lost.contains(id) && !in_place.contains(id) && !is_directory(object) &&
        !rescue_.copies().contains(id)) {
      settlement.dropped.insert(journal_.describe(id));
    }
  }
  for (const FileId id : lost) settlement.lost.insert(journal_.describe(id));
  for (const auto& [id, copy] : rescue_.copies()) settlement.set_aside.insert(journal_.describe(id));
  co_await rescue_.location().prune();
  co_return settlement;
}

}  // namespace cistern::fs
