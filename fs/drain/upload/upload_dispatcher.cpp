#include "fs/drain/upload/upload_dispatcher.hpp"

#include "fs/drain/upload/uploader.hpp"

namespace cistern::fs {

bool UploadDispatcher::release(Rank leaver) {
  released_.emplace(leaver, cluster_.tenure_of(leaver));
  return !working_.contains(leaver);
}

Rank UploadDispatcher::unless_released(Rank worker) const {
  return released_.contains({worker, cluster_.tenure_of(worker)}) ? cluster_.self() : worker;
}

Async<Entry> UploadDispatcher::send(Upload upload) {
  const Rank worker = unless_released(best_uploader(upload, cluster_));
  return send_as(next_number(), std::move(upload), worker);
}

Async<Entry> UploadDispatcher::send_as(uint64_t number, Upload upload, Rank worker) {
  upload.set_tenure(cluster_.tenure_of(worker));
  upload.set_number(number);
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
  const uint64_t bytes = stored_bytes(upload.layout());
  const auto working = working_.insert(worker);
  const auto grant = co_await scheduler_.begin(
      number, worker, bytes, upload.in_place() || (upload.is_log() && scheduler_.awaits_turn()));
  Result<Entry> uploaded = grant ? Result<Entry>() : Failure(grant.error());
  if (grant) {
    *upload.mutable_grant() = *grant;
    uploaded = co_await cluster_.call_with_retry<Entry>(worker, upload);
  }
  scheduler_.end(number, uploaded.has_value());
  working_.erase(working);
  co_return uploaded;
}

Task<> UploadDispatcher::cancel(uint64_t number, Rank worker) {
  scheduler_.cancel(number);
  CancelUpload request;
  request.set_number(number);
  std::ignore = co_await cluster_.call(worker, request, cluster_.peer_timeout());
}

Async<Entry> UploadDispatcher::write_in_place(const Entry& published, const Layout& patch, bool appends) {
  Upload upload;
  CO_TRY(co_await tree_.in_directory(parent_of(published), [&](const BackingFile& directory) -> Result<> {
    LET(const Entry itself, directory.stat());
    upload.set_directory_identity(itself.base().identity());
    LET(const Entry file, directory.stat(published.name()));
    upload.set_file_identity(file.base().identity());
    return {};
  }));
  CO_LET(const Path path, journal_.published_path(parent_of(published)));
  upload.mutable_directory()->Assign(path.begin(), path.end());
  upload.set_name(published.name());
  upload.set_in_place(true);
  upload.set_appends(appends);
  *upload.mutable_layout() = patch.to_stored();
  *upload.mutable_attributes() = published;
  auto written = co_await send(std::move(upload));
  if (written) pacer_.note_upload(published.seq(), patch.stored_bytes());
  co_return written;
}

Async<Entry> UploadDispatcher::send_outside_mount(Upload upload) {
  stale_.suspect_path(upload.directory());
  CO_TRY(co_await replication_.flush(false));
  co_return co_await send(std::move(upload));
}

}  // namespace cistern::fs
