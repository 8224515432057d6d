#include "meta/model/layout.hpp"
#include "meta/model/xattrs.hpp"
#include "meta/ops/ops.hpp"

// Changes to one object's content and attributes.
namespace cistern::meta::ops {
namespace {

// Keeps a record and its effects well inside one message.
constexpr int kMaxExtents = 250'000;

void set_writer(Entry& entry, uint32_t rank, bool writing) {
  auto& writers = *entry.mutable_writers();
  writers.erase(std::remove(writers.begin(), writers.end(), rank), writers.end());
  if (writing) writers.Add(rank);
}

}  // namespace

Result<> write(Transaction& transaction, const Change::Write& request) {
  const auto before = transaction.object(FileId{request.id()});
  if (!before) return fail(ESTALE);
  Layout content(before->content());
  Layout patch(request.patch());
  if (request.append()) patch.move_to(content.size());
  content.apply(patch);

  Entry entry = *before;
  *entry.mutable_content() = content.to_stored();
  if (entry.content().extents_size() > kMaxExtents) {
    return fail(EFBIG, "a file may be written in at most {} separate ranges between two drains", kMaxExtents);
  }
  entry.set_content_seq(transaction.seq());
  entry.set_mtime(request.mtime());
  entry.set_ctime(std::max(entry.ctime(), request.mtime()));
  set_writer(entry, transaction.change().origin(), request.claims());
  transaction.drop_blobs(entry.removed() ? entry : *before, entry.removed() ? Entry() : entry);
  transaction.update(entry, *before);

  Entry named = transaction.under_a_name(entry);
  if (named.vanished()) named.clear_removed();
  Record& record = transaction.record(Record::WRITE, named);
  *record.mutable_patch() = patch.to_stored();
  record.set_confirmed(request.confirmed() || named.removed() || shares_content(named));
  record.set_append(request.append());
  record.set_background(request.background());
  record.set_commit_id(request.commit_id());
  *record.mutable_blocks() = request.blocks();
  record.set_flushed(request.flushed());
  record.set_interrupted(request.interrupted());
  record.set_spill(request.spill());
  record.set_writing_time(request.writing_time());
  // Its upload will disturb the directory's time for a while, which must not pass for a change from outside.
  if (auto parent = transaction.object(parent_of(named)); patch.whole() && parent && parent->seq() == 0) {
    transaction.update(*parent, Entry(*parent));
  }
  return {};
}

Result<> claim(Transaction& transaction, const Change::Claim& request) {
  const auto before = transaction.object(FileId{request.id()});
  if (!before) return fail(ESTALE);
  Entry entry = *before;
  set_writer(entry, transaction.change().origin(), request.writing());
  transaction.update(entry, *before);
  return {};
}

Result<> set_attributes(Transaction& transaction, const Change::SetAttributes& request) {
  const auto before = transaction.object(FileId{request.id()});
  if (!before) return fail(ESTALE);
  Entry entry = *before;
  if (request.has_mode()) entry.set_mode((entry.mode() & S_IFMT) | (request.mode() & 07777U));
  if (request.has_mode()) entry.clear_mode_is_inherited();
  if (request.has_atime()) entry.set_atime(request.atime());
  if (request.has_mtime()) entry.set_mtime(request.mtime());
  if (request.has_uid()) entry.set_uid(request.uid());
  if (request.has_gid()) entry.set_gid(request.gid());
  if (request.has_xattr()) set_xattr(entry, request.xattr());
  if (request.xattr().has_value() && !xattrs_fit(entry)) return fail(ENOSPC);
  if (entry.mode() != before->mode() || entry.uid() != before->uid()) entry.clear_granted();
  entry.set_ctime(transaction.change().time());
  transaction.update(entry, *before);
  transaction.record(Record::SET_ATTRIBUTES, transaction.under_a_name(entry));
  return {};
}

}  // namespace cistern::meta::ops
