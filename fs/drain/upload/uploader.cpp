#include "fs/drain/upload/uploader.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

namespace cistern::fs {
namespace {

constexpr size_t kRememberedOutcomes = 1024;
constexpr Duration kLongestGrant = 250ms;
constexpr uint64_t kFewWrites = 16;

// Aligned to `origin`; striped stores like 0. Records that several nodes wrote in turn go in one write.
std::vector<std::vector<Extent>> split_into_writes(const Layout& layout, uint64_t origin) {
  std::vector<std::vector<Extent>> writes;
  for (const Extent& extent : layout.extents()) {
    if (extent.is_hole()) continue;
    for (uint64_t offset = extent.offset - (extent.offset - origin) % kBulkSize; offset < extent.end();
         offset += kBulkSize) {
      const Extent part = extent.clipped(offset, offset + kBulkSize);
      if (writes.empty() || writes.back().back().end() != part.offset || part.offset == offset)
        writes.emplace_back();
      writes.back().push_back(part);
    }
  }
  return writes;
}

uint64_t length_of(const std::vector<Extent>& write) { return write.back().end() - write.front().offset; }

// This node's client of the store may still remember what had these names before another node renamed them.
Result<BackingFile> find_directory(const Backing& backing, const Upload& upload) {
  const Path path(upload.directory().begin(), upload.directory().end());
  const auto expect = [](const Result<Entry>& found, uint64_t identity) -> Result<> {
    if (!found) return Failure(found.error());
    if (found->base().identity() == identity) return {};
    return fail(EEXIST, "its directory was replaced on the backing store");
  };
  const auto attempt = [&](bool afresh) -> Result<BackingFile> {
    LET(BackingFile opened, backing.directory(path, afresh));
    TRY(expect(opened.stat(), upload.directory_identity()));
    if (upload.in_place()) TRY(expect(opened.stat(upload.name()), upload.file_identity()));
    return opened;
  };
  auto found = attempt(false);
  if (!found) found = attempt(true);
  // The sequencer has just seen a file that is to be patched, and looks again before the next attempt.
  if (upload.in_place() &&
      (failed_with(found, EEXIST) || failed_with(found, ENOENT) || failed_with(found, ENOTDIR)))
    return fail(EAGAIN, "the nodes see different files under its name on the backing store");
  return found;
}

// The job wrote through a descriptor, which works whatever the mode says; git creates its files read-only.
Result<BackingFile> open_to_patch(const BackingFile& directory, const std::string& name, int flags) {
  auto file = directory.open_existing(name, flags);
  if (!failed_with(file, EACCES)) return file;
  LET(const Entry present, directory.stat(name));
  Entry writable = present;
  writable.set_mode(present.mode() | S_IWUSR);
  if (!directory.set_attributes(name, present, writable)) return file;
  file = directory.open(name, flags);
  TRY(directory.set_attributes(name, writable, present));
  return file;
}

// Then the store chooses the offsets, so that nothing that others append meanwhile is overwritten.
bool is_append(const Upload& upload) {
  if (!upload.appends()) return false;
  const Layout layout(upload.layout());
  const auto first = layout.extent_from(0);
  return first && layout.stored_bytes() == layout.size() - first->offset;
}

Result<BackingFile> begin(const Upload& upload, const BackingFile& directory) {
  if (!upload.in_place()) {
    LET(BackingFile file,
        directory.open(upload.name(), O_WRONLY | O_CREAT | O_EXCL, upload.attributes().mode() & 07777U));
    // Many file systems take only one write at a time that extends a file.
    if (stored_bytes(upload.layout()) > kFewWrites * kBulkSize && !is_append(upload))
      TRY(file.truncate(upload.layout().size()));
    return file;
  }
  LET(BackingFile file,
      open_to_patch(directory, upload.name(), O_WRONLY | (is_append(upload) ? O_APPEND : 0)));
  if (upload.layout().has_kept()) TRY(file.truncate(upload.layout().kept()));
  for (const Extent& extent : Layout(upload.layout()).extents()) {
    if (extent.is_hole()) TRY(file.punch(extent.offset, extent.end()));
  }
  return file;
}

Result<Entry> finish(const Upload& upload, const BackingFile& directory, BackingFile file) {
  const StoredLayout& layout = upload.layout();
  const bool ends_with_bytes = !layout.extents().empty() &&
                               !to_extent(*layout.extents().rbegin()).is_hole() &&
                               to_extent(*layout.extents().rbegin()).end() == layout.size();
  if (layout.size() > 0 && !ends_with_bytes) {
    LET(const Entry written, file.stat());
    if (written.content().size() < layout.size()) TRY(file.truncate(layout.size()));
  }
  // Times come after the sync, at which a network store sets its own.
  TRY(file.sync_and_close());
  LET(Entry present, directory.stat(upload.name()));
  Entry wanted = upload.in_place() ? present : upload.attributes();
  wanted.set_mtime(upload.attributes().mtime());
  // Even if it looks right: else a client of MooseFS sends the time of its write later, over any set since.
  present.set_mtime(wanted.mtime() - 1);
  // Scratch is purged by access time, so a rewritten file must not get its old one back.
  if (!made_by_job(file_of(upload.attributes()))) wanted.set_atime(present.atime());
  TRY(set_attributes_leniently(directory, upload.name(), present, wanted));
  return directory.stat(upload.name());
}

}  // namespace

Result<> set_attributes_leniently(const BackingFile& directory, const std::string& name, const Entry& present,
                                  const Entry& wanted) {
  auto set = directory.set_attributes(name, present, wanted);
  if (set || is_transient(set.error())) return set;
  spdlog::warn("the backing store refused the attributes of {}: {}", printable(name), set.error().text());
  return {};
}

Result<> set_first_attributes(const BackingFile& directory, const std::string& name, Entry found,
                              Entry wanted) {
  if (is_directory(wanted)) wanted.set_mtime(found.mtime());
  wanted.set_atime(found.atime());
  // Setting again the ACL that it has inherited could cost it its set-group-ID bit.
  if (!wanted.xattrs().empty()) TRY(directory.read_xattrs(name, found));
  return set_attributes_leniently(directory, name, found, wanted);
}

Rank best_uploader(const Upload& upload, const Cluster& cluster) {
  std::map<Rank, uint64_t> held{{cluster.self(), 0}};
  for (const Extent& extent : Layout(upload.layout()).extents()) {
    // Any node can get at the rest.
    if (!extent.is_hole())
      held[cluster.is_member(extent.holder) ? extent.holder : home_of(cluster.epoch(), raw(extent.blob))] +=
          extent.length;
  }
  return std::ranges::max_element(held, {}, [](const auto& item) { return item.second; })->first;
}

Uploader::Uploader(Cluster& cluster, const Backing& backing, ReplicaReader& replica_reader,
                   BlockingPool& pool)
    : cluster_(cluster),
      backing_(backing),
      replica_reader_(replica_reader),
      pool_(pool),
      under_way_(cluster.loop()) {
  cluster.rpc().serve(this, &Uploader::on_end_old);
  cluster.rpc().serve(this, &Uploader::on_upload);
  cluster.rpc().serve(this, &Uploader::on_cancel);
}

Async<Entry> Uploader::on_upload(const Upload& upload) {
  const Key key{upload.tenure(), upload.number()};
  if (upload.tenure() != cluster_.tenure_of(cluster_.self()) || key <= forgotten_up_to_)
    co_return fail(ErrorKind::kWrongNode);
  if (outcomes_.contains(key)) co_return outcomes_.at(key);
  const std::function<Async<Entry>()> work = [&]() -> Async<Entry> {
    auto written = co_await carry_out(upload);
    // To the sequencer, that would say that this request may not have arrived.
    if (!written && is_unreachable(written.error())) written = fail(EAGAIN, "{}", written.error().text());
    co_return outcomes_[key] = std::move(written);
  };
  auto outcome = co_await under_way_.run(key, work);
  const auto is_oldest = [&](const Key& ended) {
    return under_way_.keys().empty() || ended < under_way_.keys().front();
  };
  while (outcomes_.size() > kRememberedOutcomes && is_oldest(outcomes_.begin()->first))
    forgotten_up_to_ = outcomes_.extract(outcomes_.begin()).key();
  co_return outcome;
}

Async<> Uploader::on_end_old(const EndOldUploads& /*request*/) {
  while (!under_way_.keys().empty() && under_way_.keys().front().first != cluster_.tenure_of(cluster_.self()))
    std::ignore = co_await under_way_.join(under_way_.keys().front());
  co_return Result<>{};
}

Async<Entry> Uploader::carry_out(const Upload& upload) {
  CO_TRY(co_await cluster_.await_lease_in(upload.tenure()));
  const Backing backing =
      backing_.fenced([this, tenure = upload.tenure()] { return cluster_.has_lease_in(tenure); });
  const auto writes = upload.in_place() || stored_bytes(upload.layout()) > kBulkSize
                          ? std::nullopt
                          : std::optional(split_into_writes(Layout(upload.layout()), 0));
  if (writes && writes->size() <= 1) {
    const std::vector<Extent> extents = writes->empty() ? std::vector<Extent>() : writes->front();
    co_return co_await write_at_once(upload, backing, extents);
  }
  const bool never = false;
  auto written =
      co_await write_in_parts(upload, backing, upload.in_place() ? never : cancelled_[upload.number()]);
  cancelled_.erase(upload.number());
  co_return written;
}

// For a small file, handing each call to a thread would cost more than the calls.
Async<Entry> Uploader::write_at_once(const Upload& upload, const Backing& backing,
                                     const std::vector<Extent>& extents) {
  CO_LET(const Bytes bytes, co_await gather(extents));
  co_return co_await pool_.run([&]() -> Result<Entry> {
    LET(const BackingFile directory, find_directory(backing, upload));
    auto written = [&]() -> Result<Entry> {
      LET(BackingFile file, begin(upload, directory));
      if (!extents.empty()) TRY(file.write(bytes.view, extents.front().offset));
      return finish(upload, directory, std::move(file));
    }();
    if (!written) std::ignore = directory.remove(upload.name(), false);
    return written;
  });
}

Async<Entry> Uploader::write_in_parts(const Upload& upload, const Backing& backing, const bool& cancelled) {
  const auto directory = co_await pool_.run([&] { return find_directory(backing, upload); });
  Result<Entry> written = directory ? Result<Entry>() : Failure(directory.error());
  if (directory) written = co_await write_version(upload, *directory, cancelled);
  if (directory && !written && !upload.in_place())
    std::ignore = co_await pool_.run([&] { return directory->remove(upload.name(), false); });
  co_return written;
}

Async<Entry> Uploader::write_version(const Upload& upload, const BackingFile& directory,
                                     const bool& cancelled) {
  CO_LET(BackingFile file, co_await pool_.run([&] { return begin(upload, directory); }));
  const Layout layout(upload.layout());
  const bool appends = is_append(upload);
  // A short append is one write, so that no other's lines come within it.
  const uint64_t origin = appends ? layout.size() - layout.stored_bytes() : 0;
  Transfer transfer{file, cancelled, split_into_writes(layout, origin), appends};
  const auto written = co_await write_in_grants(upload, transfer);
  co_return co_await pool_.run([&]() -> Result<Entry> {
    BackingFile closing = std::move(file);
    if (!written) return Failure(written.error());
    return finish(upload, directory, std::move(closing));
  });
}

Async<> Uploader::write_in_grants(const Upload& upload, Transfer& transfer) {
  const Rank sequencer{cluster_.epoch().sequencer()};
  RenewGrant request;
  request.set_upload(upload.number());
  for (UploadGrant grant = upload.grant();;) {
    CO_TRY(co_await use_grant(grant, transfer));
    if (transfer.next == transfer.writes.size()) co_return Result<>{};
    request.set_grants(request.grants() + 1);
    request.set_written(transfer.written);
    CO_LET(grant, co_await cluster_.call_with_retry<UploadGrant>(sequencer, request));
  }
}

Async<> Uploader::use_grant(const UploadGrant& grant, Transfer& transfer) {
  const Instant end = Clock::now() + kLongestGrant;
  uint64_t taken = 0;
  bool has_failed = false;
  const auto may_go_on = [&] {
    if (has_failed || transfer.next == transfer.writes.size()) return false;
    return taken == 0 ||
           (Clock::now() < end && taken + length_of(transfer.writes[transfer.next]) <= grant.bytes());
  };
  const size_t streams = transfer.is_in_order ? 1 : std::max(1U, grant.streams());
  co_return co_await for_each_concurrently(cluster_.loop(), streams, streams, [&](size_t) -> Async<> {
    while (may_go_on()) {
      if (transfer.cancelled) co_return fail(ECANCELED);
      const std::vector<Extent>& extents = transfer.writes[transfer.next++];
      taken += length_of(extents);
      const auto written = co_await write(transfer.file, extents);
      has_failed = has_failed || !written;
      CO_TRY(written);
      transfer.written += length_of(extents);
    }
    co_return Result<>{};
  });
}

Async<Bytes> Uploader::gather(const std::vector<Extent>& extents) {
  Bytes bytes;
  std::string joined;
  for (const Extent& extent : extents) {
    CO_LET(bytes, co_await replica_reader_.read(extent));
    if (extents.size() > 1) joined += bytes.view;
  }
  co_return joined.empty() ? bytes : Bytes::from(std::move(joined));
}

Async<> Uploader::write(const BackingFile& file, const std::vector<Extent>& extents) {
  CO_LET(const Bytes bytes, co_await gather(extents));
  co_return co_await pool_.run([&] { return file.write(bytes.view, extents.front().offset); });
}

Async<> Uploader::on_cancel(const CancelUpload& request) {
  if (const auto upload = cancelled_.find(request.number()); upload != cancelled_.end())
    upload->second = true;
  co_return Result<>{};
}

}  // namespace cistern::fs
