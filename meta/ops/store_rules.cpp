#include "meta/model/layout.hpp"
#include "meta/ops/rules.hpp"

// Changes that take over what the backing store has.
namespace cistern::rules {
namespace {

void take_over(Ruling& ruling, const Entry& before, const Entry& landed, const Entry& found) {
  Entry entry = found;
  entry.set_id(before.id());
  entry.set_link(before.link());
  entry.set_linked(before.linked());
  *entry.mutable_writers() = before.writers();
  entry.set_content_seq(ruling.seq());
  entry.set_generation(std::max(found.checked(), before.generation() + 1));
  // The drain notes a linked file's stamp under only one of its names.
  const bool same_content =
      same_version(found.base(), landed.base()) || (before.linked() && found.mtime() == before.mtime() &&
                                                    found.content().size() == before.content().size());
  if (same_content && !landed.diverged() && is_file(entry)) {
    *entry.mutable_content() = before.content();
    if (before.has_base()) *entry.mutable_base() = before.base();
    if (!before.has_base()) entry.clear_base();
    entry.set_content_seq(before.content_seq());
    entry.set_generation(before.generation());
  }
  if (S_ISLNK(entry.mode())) entry.set_target(before.target());
  Effect& effect = ruling.name(entry, before);
  if (entry.generation() != before.generation() && is_file(entry)) Ruling::displace(effect, before);
  *entry.mutable_base() = found.base();
  ruling.note_landed(entry);
}

}  // namespace

Result<> observe(Ruling& ruling, const Change::Observe& request) {
  const Place place{FileId{request.parent()}, request.name()};
  const auto before = ruling.child(place);
  const auto last_word = before ? before : ruling.ledger().named(place);
  if (!last_word || last_word->seq() != request.seq() || (!before && !request.has_found())) return {};
  const Entry& found = request.found();
  if (before && request.has_found() && same_type(*before, found) && !request.reverts()) {
    const Entry landed = ruling.ledger().landed(FileId{link_of(*before)}).value_or(*before);
    if (is_directory(found) || found.base().identity() == landed.base().identity()) {
      take_over(ruling, *before, landed, found);
      return {};
    }
  }

  if (before) ruling.unname(*before);
  if (!request.has_found()) {
    ruling.free_name(*before);
    return {};
  }
  Entry entry = found;
  entry.set_linked(false);
  if (ruling.object(id_of(entry))) entry.set_id(raw(backing_id(stable_hash({entry.id(), ruling.seq()}))));
  Effect& effect = ruling.name(entry, entry);
  if (before) Ruling::displace(effect, *before);
  ruling.note_landed(entry);
  return {};
}

Result<> rebase(Ruling& ruling, const Change::Rebase& request) {
  const bool abandons = !request.abandoned().empty();
  const auto landed = ruling.ledger().landed(FileId{request.id()});
  const bool has_version = landed && !landed->removed() && !is_stand_in(*landed);
  if (!abandons && (!has_version || landed->diverged())) return {};
  const FileId id = landed ? file_of(*landed) : FileId{request.id()};
  const auto before = ruling.object(id);
  if (!before || before->removed()) return {};
  if (abandons && before->content_seq() != *request.abandoned().rbegin()) return {};

  Entry entry = *before;
  StoredLayout drained;
  drained.set_size(has_version ? landed->base().size() : 0);
  drained.set_kept(drained.size());
  if (has_version && abandons) entry.set_mtime(landed->mtime());
  Layout content(drained);
  for (const auto& [seq, record] : ruling.ledger().pending()) {
    if (record.kind() != Record::WRITE || file_of(record.entry()) != id) continue;
    if (std::ranges::count(request.abandoned(), seq) > 0) {
      ruling.cancel(seq);
    } else {
      content.apply(Layout(record.patch()));
      if (abandons) entry.set_mtime(record.entry().mtime());
    }
  }
  if (!abandons && content.size() != before->content().size()) return {};

  *entry.mutable_content() = content.store();
  if (abandons) entry.set_content_seq(ruling.seq());
  if (abandons) entry.clear_writers();
  if (has_version) {
    *entry.mutable_base() = landed->base();
    entry.mutable_base()->set_serial(ruling.seq());
    entry.set_allocated(landed->allocated());
  }
  ruling.update(entry, *before);
  return {};
}

}  // namespace cistern::rules
