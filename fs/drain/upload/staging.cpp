#include "fs/drain/upload/staging.hpp"

#include "fs/drain/upload/uploader.hpp"
#include "meta/model/xattrs.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kFilesPerNode = UploadScheduler::kMaxStreamsOfANode;

}  // namespace

Staging::Staging(Term& term, Journal& journal, Replication& replication, PublishLog& log, BackingTree& tree,
                 Renamer& renamer, StaleUploads& stale, UploadScheduler& scheduler, Pacer& pacer)
    : term_(term),
      cluster_(term.cluster()),
      journal_(journal),
      replication_(replication),
      log_(log),
      tree_(tree),
      renamer_(renamer),
      stale_(stale),
      scheduler_(scheduler),
      pacer_(pacer),
      changed_(term.loop()) {}

Task<> Staging::take_over() {
  const EndOldUploads request;
  if (cluster_.members_have_changed())
    co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
      std::ignore = co_await cluster_.call_with_retry(rank, request);
    });
  std::vector<Entry> stale;
  journal_.database().scan({table::kUpload}, {}, [&](std::string_view, std::string_view value) {
    auto hidden = parse_row<Entry>(value);
    if (!hidden.has_base() || versions_.contains(hidden.content_seq())) {
      stale.push_back(std::move(hidden));
    } else {
      // Its attributes are checked again, since they were set after its last sync.
      hidden.clear_seq();
      versions_[hidden.content_seq()] = std::make_shared<Version>(
          Version{.state = Version::State::kStaged, .file = id_of(hidden), .staged = hidden});
    }
    return true;
  });
  for (Entry& hidden : stale) {
    stale_.suspect(parent_of(hidden));
    stale_.add(std::move(hidden));
  }
}

Result<> Staging::note(const Entry& hidden) {
  if (!term_.is_active()) return fail(ErrorKind::kWrongNode);
  Batch batch;
  put_row(batch, upload_key(hidden), hidden);
  return journal_.write(batch);
}

Result<> Staging::restate(const Step& put, const Entry& staged) {
  log_.note_unsecured();
  return note(versions_.at(key_of(put))->staged = staged);
}

void Staging::forget(const Step& put, Batch& batch) {
  if (const auto version = versions_.extract(key_of(put)))
    erase_row(batch, upload_key(version.mapped()->staged));
}

void Staging::note_vanished(const Entry& hidden) {
  stale_.add(hidden);
  stale_.suspect(parent_of(hidden));
}

std::map<FileId, Seq> Staging::staged_versions() const {
  std::map<FileId, Seq> last;
  for (const auto& [seq, version] : versions_) {
    if (version->state == Version::State::kStaged) last[version->file] = seq;
  }
  return last;
}

bool Staging::release(Rank leaver) {
  released_.emplace(leaver, cluster_.tenure_of(leaver));
  return !working_.contains(leaver);
}

Rank Staging::unless_released(Rank worker) const {
  return released_.contains({worker, cluster_.tenure_of(worker)}) ? cluster_.self() : worker;
}

Async<Entry> Staging::send(Upload upload, std::optional<Rank> worker) {
  if (!worker) worker = unless_released(best_uploader(upload, cluster_));
  upload.set_tenure(cluster_.tenure_of(*worker));
  upload.set_number(++last_number_);
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
  const uint64_t bytes = stored_bytes(upload.layout());
  under_way_[upload.name()] = upload.number();
  const auto working = working_.insert(*worker);
  const auto grant = co_await scheduler_.begin(upload.number(), *worker, bytes, upload.in_place());
  Result<Entry> uploaded = grant ? Result<Entry>() : Failure(grant.error());
  if (grant) {
    *upload.mutable_grant() = *grant;
    uploaded = co_await cluster_.call_with_retry<Entry>(*worker, upload);
  }
  scheduler_.end(upload.number(), uploaded.has_value());
  working_.erase(working);
  under_way_.erase(upload.name());

  co_return uploaded;
}

uint64_t Staging::uploaded_bytes() const {
  uint64_t bytes = scheduler_.written_bytes();
  for (const auto& [seq, version] : versions_) {
    if (version->state == Version::State::kStaged) bytes += stored_bytes(version->upload.layout());
  }
  return bytes;
}

void Staging::start(const Plan& plan) {
  for (const Step& step : plan.steps) {
    if (step.kind != Step::Kind::kPut) continue;
    VersionPtr& version = versions_[key_of(step)];
    if (version && version->state != Version::State::kFailed) continue;
    version = std::make_shared<Version>();
    version->file = id_of(step.entry);
    *version->upload.mutable_layout() = step.layout.to_stored();
    *version->upload.mutable_attributes() = step.entry;
    version->worker = best_uploader(version->upload, cluster_);
    term_.spawn([this, version] { return upload(version); });
  }
}

Task<> Staging::upload(VersionPtr version) {
  Semaphore& slots = slots_.try_emplace(version->worker, cluster_.loop(), kFilesPerNode).first->second;
  Semaphore::Permit slot;
  {
    const UploadScheduler::Backlog queued(scheduler_, version->worker,
                                          stored_bytes(version->upload.layout()));
    slot = co_await slots.acquire();
  }
  if (version->abandoned) co_return;
  version->state = Version::State::kUploading;
  auto uploaded = co_await attempt(*version, 0);
  // The drain may have moved the directory just then, or someone else may have deleted it.
  for (size_t skip = 1;
       !uploaded && !is_transient(uploaded.error()) && uploaded.error().kind != ErrorKind::kDataLost &&
       parent_of(version->staged) != kRoot && !version->abandoned;
       ++skip) {
    uploaded = co_await attempt(*version, skip);
  }
  version->state = uploaded ? Version::State::kStaged : Version::State::kFailed;
  if (!uploaded) version->error = uploaded.error();
  changed_.notify_all();
}

Async<> Staging::attempt(Version& version, size_t skip) {
  if (version.abandoned) co_return fail(ECANCELED);
  CO_LET(const Entry directory, nearest_directory(version.file, skip));
  CO_LET(const Path path, journal_.published_path(id_of(directory)));
  const DentryKey place{id_of(directory), hidden_name(cluster_.epoch().job(), random_number())};
  move_to(version.staged, place);
  tree_.note_disturbance(place.first);
  Upload& request = version.upload;
  request.mutable_directory()->Assign(path.begin(), path.end());
  request.set_directory_identity(directory.base().identity());
  request.set_name(place.second);
  // It would inherit an ACL here that it has not in the mount.
  if (xattr_value(directory, kDefaultAcl) && find_xattr(request.attributes(), kAccessAcl) == nullptr) {
    remove_xattr(*request.mutable_attributes(), kAccessAcl);
  }
  // So that a successor finds it.
  CO_TRY(note(version.staged));
  auto uploaded = Result<Entry>();
  if (const auto known = co_await replication_.flush(false); !known) uploaded = Failure(known.error());
  if (!cluster_.is_member(version.worker)) version.worker = best_uploader(request, cluster_);
  version.worker = unless_released(version.worker);
  if (uploaded && version.abandoned) uploaded = fail(ECANCELED);
  if (uploaded) uploaded = co_await send(request, version.worker);
  tree_.note_disturbance(place.first);
  if (!uploaded && term_.is_active()) stale_.add(version.staged);
  if (!uploaded && uploaded.error().code != ECANCELED) stale_.suspect(place.first);
  CO_LET(version.staged, std::move(uploaded));
  pacer_.note_upload(request.attributes().content_seq(), stored_bytes(request.layout()));
  move_to(version.staged, place);
  version.staged.set_id(raw(version.file));
  version.staged.set_seq(request.attributes().seq());
  version.staged.set_content_seq(request.attributes().content_seq());
  log_.note_unsecured();
  co_return note(version.staged);
}

Async<Entry> Staging::write_in_place(const Entry& published, const Layout& patch, bool appends) {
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

Result<Entry> Staging::nearest_directory(FileId file, size_t skip) const {
  auto entry = journal_.object(file);
  while (entry && (entry = journal_.object(parent_of(*entry)))) {
    // Not one that the job has removed, or in which the store would refuse a new file.
    const auto published = journal_.published(id_of(*entry));
    const bool usable = !entry->removed() && published && !published->removed() &&
                        (published->mode() & entry->mode() & 0222U) != 0;
    if (published && (id_of(*entry) == kRoot || (usable && skip == 0))) return *published;
    if (usable) --skip;
  }
  return fail(EIO, "the journal has lost the file's directory");
}

Async<bool> Staging::await(const Plan& plan, Duration timeout, Seq last) {
  const Instant deadline = Clock::now() + timeout;
  for (const Step& step : plan.steps) {
    if (step.kind != Step::Kind::kPut || key_of(step) > last) continue;
    if (!versions_.contains(key_of(step))) co_return false;
    const VersionPtr version = versions_.at(key_of(step));
    const auto ended = [&] { return version->state >= Version::State::kStaged; };
    if (!co_await changed_.wait_until(ended, deadline - Clock::now())) co_return false;
    if (version->state == Version::State::kFailed) {
      co_return fail(version->error, "can't upload {}: {}", journal_.describe(version->file),
                     version->error.text());
    }
  }
  co_return true;
}

const Step* Staging::first_failure(const Plan& plan) const {
  for (const Step& step : plan.steps) {
    const auto version = step.kind == Step::Kind::kPut ? versions_.find(key_of(step)) : versions_.end();
    if (version != versions_.end() && version->second->state == Version::State::kFailed) return &step;
  }
  return nullptr;
}

Async<Entry> Staging::staged(const Step& put) {
  const auto known = versions_.find(key_of(put));
  if (known == versions_.end() || known->second->state != Version::State::kStaged) {
    const Plan again{{put}};
    start(again);
    CO_TRY(co_await await(again, kNoDeadline));
  }
  co_return versions_.at(key_of(put))->staged;
}

Task<> Staging::discard_unneeded(const Plan& plan, Seq cut) {
  std::set<Seq> needed;
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::kPut) needed.insert(key_of(step));
  }
  const auto unneeded = [&](Seq seq, const Version&) {
    const auto record = journal_.pending().find(seq);
    const bool is_closing =
        record != journal_.pending().end() && is_unconfirmed(record->second) && record->second.flushed();
    return seq <= cut && !needed.contains(seq) && !is_closing;
  };
  co_await discard_if(unneeded);
}

Task<> Staging::discard_within(FileId directory) {
  const auto within = [&](Seq, const Version& version) {
    auto above = tree_.present(parent_of(version.staged));
    while (above && id_of(*above) != directory) above = tree_.present(parent_of(*above));
    // One that is under way or queued may yet choose it.
    return above || version.state != Version::State::kStaged;
  };
  co_await discard_if(within);
}

Task<> Staging::discard_if(std::function<bool(Seq, const Version&)> unneeded) {
  std::vector<VersionPtr> discarded;
  std::erase_if(versions_, [&](const auto& item) {
    if (!unneeded(item.first, *item.second)) return false;
    discarded.push_back(item.second);
    return true;
  });
  co_await stop(discarded);
  for (const VersionPtr& version : discarded) {
    if (version->state == Version::State::kStaged) stale_.add(version->staged);
  }
  co_await stale_.clear();
}

Async<Entry> Staging::send_outside_mount(Upload upload) {
  stale_.suspect_path(upload.directory());
  CO_TRY(co_await replication_.flush(false));
  co_return co_await send(std::move(upload));
}

Task<> Staging::stop(std::vector<VersionPtr> versions) {
  for (const VersionPtr& version : versions) version->abandoned = true;
  std::erase_if(versions,
                [](const VersionPtr& version) { return version->state != Version::State::kUploading; });
  for (const VersionPtr& version : versions) {
    if (const auto sent = under_way_.find(version->staged.name()); sent != under_way_.end())
      scheduler_.cancel(sent->second);
    CancelUpload cancel;
    cancel.set_name(version->staged.name());
    std::ignore = co_await cluster_.call(version->worker, cancel, cluster_.peer_timeout());
  }
  for (const VersionPtr& version : versions) {
    while (version->state == Version::State::kUploading) co_await changed_.wait();
  }
}

Async<> Staging::vacate(FileId directory) {
  std::vector<VersionPtr> inside;
  for (const auto& [seq, version] : versions_) {
    if (parent_of(version->staged) == directory) inside.push_back(version);
  }
  co_await stop(inside);
  co_await stale_.clear();
  if (stale_.has_any_in(directory)) co_return fail(EAGAIN, "a hidden file in it can't be removed yet");
  for (const VersionPtr& version : inside) {
    if (version->state != Version::State::kStaged) continue;
    CO_LET(const Entry refuge, nearest_directory(version->file));
    if (id_of(refuge) == directory) continue;
    const DentryKey to{id_of(refuge), version->staged.name()};
    CO_LET(const auto arrival, co_await renamer_.rename(version->staged, to, std::nullopt));
    move_to(version->staged, to);
    if (arrival) *version->staged.mutable_base() = *arrival;
    CO_TRY(note(version->staged));
    log_.note_unsecured();
  }
  co_return Result<>{};
}

}  // namespace cistern::fs
