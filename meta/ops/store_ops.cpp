#include "meta/model/layout.hpp"
#include "meta/ops/ops.hpp"

// Changes that take over what the backing store has.
namespace cistern::meta::ops {
namespace {

void take_over(Transaction& transaction, const Entry& before, const Entry& published, const Entry& found) {
  Entry entry = found;
  entry.set_id(before.id());
  entry.set_link(before.link());
  entry.set_linked(before.linked());
  *entry.mutable_writers() = before.writers();
  entry.set_content_seq(transaction.seq());
  entry.set_generation(std::max(found.checked(), before.generation() + 1));
  // The drain notes a linked file's fingerprint under only one of its names.
  const bool same_content =
      same_version(found.base(), published.base()) || (before.linked() && found.mtime() == before.mtime() &&
                                                       found.content().size() == before.content().size());
  if (same_content && !published.diverged() && is_file(entry)) {
    *entry.mutable_content() = before.content();
    if (before.has_base()) *entry.mutable_base() = before.base();
    if (!before.has_base()) entry.clear_base();
    entry.set_content_seq(before.content_seq());
    entry.set_generation(before.generation());
  }
  if (S_ISLNK(entry.mode())) entry.set_target(before.target());
  Effect& effect = transaction.name(entry, before);
  if (entry.generation() != before.generation() && is_file(entry)) Transaction::displace(effect, before);
  *entry.mutable_base() = found.base();
  transaction.note_published(entry);
}

}  // namespace

Result<> observe(Transaction& transaction, const Change::Observe& request) {
  const DentryKey place{FileId{request.parent()}, request.name()};
  const auto before = transaction.child(place);
  const auto last_word = before ? before : transaction.journal().named(place);
  if (!last_word || last_word->seq() != request.seq() || (!before && !request.has_found())) return {};
  const Entry& found = request.found();
  if (before && request.has_found() && same_type(*before, found) && !request.reverts()) {
    const Entry published = transaction.journal().published(FileId{link_of(*before)}).value_or(*before);
    if (is_directory(found) || found.base().identity() == published.base().identity()) {
      take_over(transaction, *before, published, found);
      return {};
    }
  }

  if (before) transaction.unname(*before);
  if (!request.has_found()) {
    transaction.free_name(*before);
    return {};
  }
  Entry entry = found;
  entry.set_linked(false);
  if (transaction.object(id_of(entry)))
    entry.set_id(raw(backing_id(stable_hash({entry.id(), transaction.seq()}))));
  Effect& effect = transaction.name(entry, entry);
  if (before) Transaction::displace(effect, *before);
  transaction.note_published(entry);
  return {};
}

Result<> rebase(Transaction& transaction, const Change::Rebase& request) {
  const bool abandons = !request.abandoned().empty();
  const auto published = transaction.journal().published(FileId{request.id()});
  const bool has_version = published && !published->removed() && !is_stand_in(*published);
  if (!abandons && (!has_version || published->diverged())) return {};
  const FileId id = published ? file_of(*published) : FileId{request.id()};
  const auto before = transaction.object(id);
  if (!before || before->removed()) return {};
  if (abandons && before->content_seq() != *request.abandoned().rbegin()) return {};

  Entry entry = *before;
  StoredLayout drained;
  drained.set_size(has_version ? published->base().size() : 0);
  drained.set_kept(drained.size());
  if (has_version && abandons) entry.set_mtime(published->mtime());
  Layout content(drained);
  const Records records = transaction.journal().pending().of_file(id);
  for (const Record& record : records.all()) {
    const Seq seq = record.seq();
    if (record.kind() != Record::WRITE) continue;
    if (std::ranges::count(request.abandoned(), seq) > 0) {
      transaction.cancel(seq);
    } else {
      content.apply(Layout(record.patch()));
      if (abandons) entry.set_mtime(record.entry().mtime());
    }
  }
  if (!abandons && content.size() != before->content().size()) return {};

  *entry.mutable_content() = content.to_stored();
  if (abandons) entry.set_content_seq(transaction.seq());
  if (abandons) entry.clear_writers();
  if (has_version) {
    *entry.mutable_base() = published->base();
    entry.mutable_base()->set_serial(transaction.seq());
    entry.set_allocated(published->allocated());
  }
  transaction.update(entry, *before);
  return {};
}

}  // namespace cistern::meta::ops
