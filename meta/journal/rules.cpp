#include "meta/journal/rules.hpp"

#include <set>

#include "meta/journal/layout.hpp"

namespace cistern {
namespace {

// Keeps a record and its effects well inside one message.
constexpr int kMostExtents = 250'000;

class Ruling {
 public:
  Ruling(const Ledger& ledger, const Change& change)
      : ledger_(ledger), change_(change), seq_(ledger.last_seq() + 1) {}

  Result<Decision> run() {
    TRY(dispatch());
    if (!decision_.record.has_entry()) return Decision{};
    for (const auto& [id, before] : changed_directories_) announce(directories_.at(id), before);
    for (const Entry& entry : change_.known()) {
      if (!ledger_.object(id_of(entry))) decision_.adopted.push_back(entry);
    }
    decision_.record.set_seq(seq_);
    decision_.record.set_origin(change_.origin());
    decision_.record.set_time(change_.time());
    return std::move(decision_);
  }

 private:
  Result<> dispatch() {
    if (change_.has_make()) return make(change_.make().entry());
    if (change_.has_remove()) return remove(change_.remove());
    if (change_.has_rename()) return rename(change_.rename());
    if (change_.has_write()) return write(change_.write());
    if (change_.has_set_attributes()) return set_attributes(change_.set_attributes());
    return fail(EPROTO, "unknown change");
  }

  Result<> make(Entry entry) {
    LET(const Entry parent, directory(parent_of(entry)));
    if (child(place_of(entry))) return fail(EEXIST);
    if ((parent.mode() & S_ISGID) != 0) {
      entry.set_gid(parent.gid());
      if (is_directory(entry)) entry.set_mode(entry.mode() | S_ISGID);
    }
    entry.set_atime(change_.time());
    entry.set_mtime(change_.time());
    entry.set_links(is_directory(entry) ? 2 : 1);
    entry.mutable_content()->set_kept(0);
    entry.mutable_content()->set_size(is_directory(entry) ? 4096 : entry.target().size());
    entry.set_content_seq(seq_);
    touch(parent, is_directory(entry) ? 1 : 0);
    conclude(Record::MAKE, entry, entry);
    return {};
  }

  Result<> remove(const Change::Remove& request) {
    LET(const Entry parent, directory(FileId{request.parent()}));
    const auto entry = child({id_of(parent), request.name()});
    if (!entry) return fail(ENOENT);
    TRY(may_replace(*entry, request.directory()));
    touch(parent, is_directory(*entry) ? -1 : 0);
    free_name(*entry);
    record(Record::REMOVE, destroy(*entry));
    return {};
  }

  Result<> rename(const Change::Rename& request) {
    LET(const Entry from, directory(FileId{request.parent()}));
    LET(const Entry to, directory(FileId{request.new_parent()}));
    const auto before = child({id_of(from), request.name()});
    if (!before) return fail(ENOENT);
    const Place destination{id_of(to), request.new_name()};
    const auto target = child(destination);
    if (target && request.no_replace()) return fail(EEXIST);
    if (target && target->id() == before->id()) return {};
    if (is_directory(*before) && is_within(id_of(to), id_of(*before))) return fail(EINVAL);
    if (target) {
      TRY(may_replace(*target, is_directory(*before)));
      decision_.record.set_replaced(destroy(*target).id());
    }
    const int subdirectories = is_directory(*before) ? 1 : 0;
    touch(from, -subdirectories);
    touch(to, target ? 0 : subdirectories);

    // The new name comes first, so that the object is never without one.
    Entry entry = *before;
    move_to(entry, destination);
    conclude(Record::RENAME, entry, *before);
    if (target) displace(decision_.effects.back(), *target);
    free_name(*before);
    // A kernel that still knows a directory by another name can't look it up in the course of a rename.
    if (is_directory(*before)) decision_.effects.back().set_in_kernels(true);
    decision_.record.set_old_parent(request.parent());
    decision_.record.set_old_name(request.name());
    return {};
  }

  Result<> write(const Change::Write& request) {
    const auto before = object(FileId{request.id()});
    if (!before) return fail(ESTALE);
    Layout content(before->content());
    Layout patch(request.patch());
    if (request.append()) patch.move_to(content.size());
    content.apply(patch);

    Entry entry = *before;
    *entry.mutable_content() = content.store();
    if (entry.content().extents_size() > kMostExtents) {
      return fail(EFBIG, "a file may be written in at most {} separate ranges", kMostExtents);
    }
    entry.set_content_seq(seq_);
    entry.set_mtime(request.mtime());
    drop_blobs(entry.removed() ? entry : *before, entry.removed() ? Entry() : entry);
    conclude(Record::WRITE, entry, *before);
    *decision_.record.mutable_patch() = patch.store();
    decision_.record.set_confirmed(request.confirmed() || entry.removed());
    decision_.record.set_background(request.background());
    decision_.record.set_freeze(request.freeze());
    return {};
  }

  Result<> set_attributes(const Change::SetAttributes& request) {
    const auto before = object(FileId{request.id()});
    if (!before) return fail(ESTALE);
    Entry entry = *before;
    if (request.has_mode()) entry.set_mode((entry.mode() & S_IFMT) | (request.mode() & 07777U));
    if (request.has_atime()) entry.set_atime(request.atime());
    if (request.has_mtime()) entry.set_mtime(request.mtime());
    if (request.has_uid()) entry.set_uid(request.uid());
    if (request.has_gid()) entry.set_gid(request.gid());
    conclude(Record::SET_ATTRIBUTES, entry, *before);
    return {};
  }

  // The ledger knows all that the job has touched. For the rest, the caller's findings can't be outdated.
  [[nodiscard]] std::optional<Entry> object(FileId id) const {
    if (auto entry = ledger_.object(id)) return entry;
    const auto known = std::ranges::find(change_.known(), id, id_of);
    if (known == change_.known().end()) return std::nullopt;
    return *known;
  }

  [[nodiscard]] std::optional<Entry> child(const Place& place) const {
    if (auto entry = ledger_.named(place)) return entry->removed() ? std::nullopt : entry;
    const auto known = std::ranges::find(change_.known(), place, place_of);
    if (known == change_.known().end()) return std::nullopt;
    return *known;
  }

  [[nodiscard]] Result<Entry> directory(FileId id) const {
    auto entry = object(id);
    if (!entry || entry->removed()) return fail(ENOENT);
    if (!is_directory(*entry)) return fail(ENOTDIR);
    return std::move(*entry);
  }

  [[nodiscard]] bool is_within(FileId id, FileId ancestor) const {
    for (auto entry = object(id); entry; entry = object(parent_of(*entry))) {
      if (id_of(*entry) == ancestor) return true;
    }
    return false;
  }

  // The caller has seen to the children that the job has not touched.
  [[nodiscard]] Result<> may_replace(const Entry& entry, bool by_directory) const {
    if (is_directory(entry) != by_directory) return fail(by_directory ? ENOTDIR : EISDIR);
    if (by_directory && ledger_.has_children(id_of(entry))) return fail(ENOTEMPTY);
    return {};
  }

  void touch(const Entry& before, int subdirectories) {
    changed_directories_.emplace(id_of(before), before);
    Entry& entry = directories_.emplace(id_of(before), before).first->second;
    entry.set_mtime(change_.time());
    // Some file systems don't count subdirectories.
    if (entry.links() >= 2) entry.set_links(entry.links() + subdirectories);
  }

  Entry destroy(Entry entry) {
    drop_blobs(entry, {});
    entry.set_removed(true);
    entry.set_links(0);
    stamp(entry);
    return entry;
  }

  void drop_blobs(const Entry& before, const Entry& after) {
    std::set<uint64_t> seen;
    for (const Extent& extent : after.content().extents()) seen.insert(extent.blob());
    for (const Extent& extent : before.content().extents()) {
      if (seen.insert(extent.blob()).second) *decision_.record.add_dropped() = extent;
    }
  }

  void stamp(Entry& entry) {
    entry.set_seq(seq_);
    entry.set_ctime(change_.time());
    decision_.objects.push_back(entry);
  }

  void announce(Entry& entry, const Entry& before) {
    stamp(entry);
    if (entry.removed()) return;
    Effect& effect = decision_.effects.emplace_back();
    *effect.mutable_entry() = entry;
    effect.set_in_kernels(kernels_keep_attributes(before));
  }

  static void displace(Effect& effect, const Entry& loser) {
    effect.set_displaced(loser.id());
    if (kernels_keep_name(loser)) effect.set_in_kernels(true);
  }

  void free_name(const Entry& loser) {
    Effect& effect = decision_.effects.emplace_back();
    move_to(*effect.mutable_entry(), place_of(loser));
    effect.mutable_entry()->set_removed(true);
    effect.mutable_entry()->set_seq(seq_);
    displace(effect, loser);
  }

  void record(Record::Kind kind, const Entry& entry) {
    decision_.record.set_kind(kind);
    *decision_.record.mutable_entry() = entry;
    decision_.record.mutable_entry()->mutable_content()->clear_extents();
  }

  void conclude(Record::Kind kind, Entry& entry, const Entry& before) {
    announce(entry, before);
    record(kind, entry);
  }

  const Ledger& ledger_;
  const Change& change_;
  Seq seq_;
  Decision decision_;
  std::map<FileId, Entry> changed_directories_;  // as they were
  std::map<FileId, Entry> directories_;
};

}  // namespace

Result<Decision> decide(const Ledger& ledger, const Change& change) { return Ruling(ledger, change).run(); }

}  // namespace cistern
