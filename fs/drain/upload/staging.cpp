#include "fs/drain/upload/staging.hpp"

#include "fs/drain/plan/plain_build.hpp"
#include "fs/drain/upload/uploader.hpp"
#include "meta/model/xattrs.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kFilesPerNode = UploadScheduler::kMaxStreamsOfANode;

}  // namespace

Staging::Staging(Term& term, Journal& journal, Replication& replication, PublishLog& log, BackingTree& tree,
                 Renamer& renamer, StaleUploads& stale, Scaffolds& scaffolds, UploadScheduler& scheduler,
                 UploadDispatcher& dispatcher, Pacer& pacer)
    : term_(term),
      cluster_(term.cluster()),
      journal_(journal),
      replication_(replication),
      log_(log),
      tree_(tree),
      renamer_(renamer),
      stale_(stale),
      scaffolds_(scaffolds),
      scheduler_(scheduler),
      dispatcher_(dispatcher),
      pacer_(pacer),
      changed_(term.loop()) {}

Task<> Staging::take_over() {
  const EndOldUploads request;
  if (cluster_.members_have_changed())
    co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
      std::ignore = co_await cluster_.call_with_retry(rank, request);
    });
  const std::map<FileId, ScaffoldPtr> scaffolds = scaffolds_.take_over();
  std::vector<Entry> stale;
  journal_.database().scan({table::kUpload}, {}, [&](std::string_view, std::string_view value) {
    auto hidden = parse_row<Entry>(value);
    const bool has_place = is_hidden(hidden.name()) || scaffolds.contains(parent_of(hidden));
    if (!hidden.has_base() || !has_place || versions_.contains(hidden.content_seq())) {
      stale.push_back(std::move(hidden));
    } else {
      // Its attributes are checked again, since they were set after its last sync.
      hidden.clear_seq();
      const auto scaffold = scaffolds.find(parent_of(hidden));
      add(hidden.content_seq(), std::make_shared<Version>(Version{
                                    .state = Version::State::kStaged,
                                    .file = id_of(hidden),
                                    .directory = parent_of(hidden),
                                    .scaffold = scaffold == scaffolds.end() ? nullptr : scaffold->second,
                                    .message = hidden.SerializeAsString()}));
    }
    return true;
  });
  for (Entry& hidden : stale) {
    stale_.suspect(parent_of(hidden));
    stale_.add(std::move(hidden));
  }
}

void Staging::add(Seq key, VersionPtr version) {
  take(key);
  keys_by_file_.emplace(version->file, key);
  versions_.emplace(key, std::move(version));
}

Staging::VersionPtr Staging::take(Seq key) {
  auto taken = versions_.extract(key);
  if (!taken) return nullptr;
  const auto [first, end] = keys_by_file_.equal_range(taken.mapped()->file);
  keys_by_file_.erase(std::find_if(first, end, [&](const auto& item) { return item.second == key; }));
  return std::move(taken.mapped());
}

Result<> Staging::note(const Entry& upload, Batch batch) {
  if (!term_.is_active()) return fail(ErrorKind::kWrongNode);
  put_row(batch, upload_key(upload), upload);
  return journal_.write(std::move(batch));
}

Result<> Staging::note_staged(Version& version, const Entry& staged, Batch batch) {
  version.directory = parent_of(staged);
  version.message = staged.SerializeAsString();
  log_.note_unsecured();
  replication_.flush_soon();
  return note(staged, std::move(batch));
}

Result<> Staging::restate(const Step& put, const Entry& staged) {
  return note_staged(*versions_.at(key_of(put)), staged);
}

void Staging::forget(const Step& put, Batch& batch) {
  if (const VersionPtr version = take(key_of(put))) erase_row(batch, upload_key(version->staged()));
}

void Staging::note_vanished(const Entry& hidden) {
  stale_.add(hidden);
  stale_.suspect(parent_of(hidden));
}

Result<> Staging::forget_vanished(const Step& put) {
  if (const Entry staged = staged_as_it_is(put); is_hidden(staged.name())) note_vanished(staged);
  Batch batch;
  forget(put, batch);
  return journal_.write(std::move(batch));
}

std::map<FileId, Seq> Staging::staged_versions() const {
  std::map<FileId, Seq> last;
  for (const auto& [seq, version] : versions_) {
    if (version->state == Version::State::kStaged) last[version->file] = seq;
  }
  return last;
}

uint64_t Staging::uploaded_bytes() const {
  uint64_t bytes = scheduler_.written_bytes();
  for (const auto& [seq, version] : versions_) {
    if (version->state == Version::State::kStaged) bytes += version->bytes;
  }
  return bytes;
}

bool Staging::is_to_start(const Step& step) const {
  if (step.kind != Step::Kind::kPut) return false;
  const auto known = versions_.find(key_of(step));
  return known == versions_.end() || known->second->state == Version::State::kFailed;
}

void Staging::start(std::span<const Step> steps) {
  while (!steps.empty()) {
    const size_t length = length_of_plain_build(steps);
    if (length > 0) start_build(steps.first(length));
    if (length == 0 && is_to_start(steps.front())) enqueue(steps.front(), nullptr);
    steps = steps.subspan(std::max<size_t>(1, length));
  }
}

// The directories take turns, since a client of the store makes one name at a time in each.
void Staging::start_build(std::span<const Step> build) {
  std::unordered_map<FileId, size_t> turns;
  std::vector<std::pair<size_t, const Step*>> puts;
  for (const Step& step : build) {
    if (is_to_start(step)) puts.emplace_back(turns[parent_of(step.entry)]++, &step);
  }
  if (puts.empty()) return;
  std::ranges::sort(puts);
  const ScaffoldPtr scaffold = scaffolds_.plan(build);
  for (const auto& [turn, put] : puts) enqueue(*put, scaffold);
}

void Staging::enqueue(const Step& put, ScaffoldPtr scaffold) {
  Upload request;
  *request.mutable_layout() = put.layout.to_stored();
  *request.mutable_attributes() = put.entry;
  request.set_is_log(put.background);
  const auto version = std::make_shared<Version>(Version{.worker = best_uploader(request, cluster_),
                                                         .file = id_of(put.entry),
                                                         .bytes = put.layout.stored_bytes(),
                                                         .scaffold = std::move(scaffold),
                                                         .message = request.SerializeAsString()});
  add(key_of(put), version);
  scheduler_.change_backlog(version->worker, static_cast<int64_t>(version->bytes));
  Queue& queue = queues_[version->worker];
  // The others may be waiting for the job's turn.
  const bool overtakes = put.background && scheduler_.awaits_turn();
  queue.waiting.insert(overtakes ? queue.waiting.begin() : queue.waiting.end(), version);
  if (queue.runners >= kFilesPerNode && !overtakes) return;
  ++queue.runners;
  term_.spawn([this, &queue] { return run_queue(queue); });
}

Task<> Staging::run_queue(Queue& queue) {
  while (!queue.waiting.empty()) {
    const VersionPtr version = std::move(queue.waiting.front());
    queue.waiting.pop_front();
    scheduler_.change_backlog(version->worker, -static_cast<int64_t>(version->bytes));
    if (!version->abandoned) co_await upload(*version);
    if (queue.runners > kFilesPerNode) break;
  }
  --queue.runners;
}

Task<> Staging::upload(Version& version) {
  version.state = Version::State::kUploading;
  auto request = parse_row<Upload>(std::exchange(version.message, {}));
  // The drain may have moved the directory just then, or someone else may have deleted it.
  const auto may_work_elsewhere = [&](const Result<>& uploaded) {
    return !uploaded && !is_transient(uploaded.error()) && uploaded.error().kind != ErrorKind::kDataLost &&
           version.directory != kRoot && !version.abandoned;
  };
  Result<> uploaded = fail(ENOENT);
  if (version.scaffold && Scaffolds::reserve_name(*version.scaffold, request.attributes()))
    uploaded = co_await attempt_in_scaffold(version, request);
  if (!uploaded) version.scaffold.reset();
  for (size_t skip = 0; may_work_elsewhere(uploaded); ++skip) {
    const auto directory = nearest_directory(version.file, skip);
    version.directory = directory ? id_of(*directory) : kRoot;
    uploaded = directory ? Result<>{} : Failure(directory.error());
    if (directory) uploaded = co_await attempt_hidden(version, request, *directory);
  }
  version.state = uploaded ? Version::State::kStaged : Version::State::kFailed;
  if (!uploaded) version.error = std::make_unique<Error>(uploaded.error());
  changed_.notify_all();
}

Async<> Staging::attempt_in_scaffold(Version& version, Upload& request) {
  Entry place;
  move_to(place, version.scaffold->place_for(request.attributes()));
  version.directory = parent_of(place);
  CO_TRY(co_await scaffolds_.make(version.scaffold, parent_of(request.attributes())));
  const Entry directory = tree_.present(version.directory).value_or(Entry());
  const auto uploaded = co_await attempt(version, request, directory, dentry_of(place));
  if (!uploaded && term_.is_active()) stale_.add(place);
  co_return uploaded;
}

Async<> Staging::attempt_hidden(Version& version, Upload& request, const Entry& directory) {
  Entry place;
  move_to(place, {id_of(directory), hidden_name(cluster_.epoch().job(), random_number())});
  tree_.note_disturbance(id_of(directory));
  // So that a successor finds it.
  CO_TRY(note(place));
  auto uploaded = co_await replication_.flush(false);
  if (uploaded) uploaded = co_await attempt(version, request, directory, dentry_of(place));
  tree_.note_disturbance(id_of(directory));
  if (!uploaded && term_.is_active()) stale_.add(place);
  if (!uploaded && uploaded.error().code != ECANCELED) stale_.suspect(id_of(directory));
  co_return uploaded;
}

Async<> Staging::attempt(Version& version, Upload& request, const Entry& directory, const DentryKey& place) {
  if (version.abandoned) co_return fail(ECANCELED);
  CO_LET(const Path path, journal_.published_path(place.first));
  request.mutable_directory()->Assign(path.begin(), path.end());
  request.set_directory_identity(directory.base().identity());
  request.set_name(place.second);
  // It would inherit an ACL here that it has not in the mount.
  if (xattr_value(directory, kDefaultAcl) && find_xattr(request.attributes(), kAccessAcl) == nullptr) {
    remove_xattr(*request.mutable_attributes(), kAccessAcl);
  }
  if (!cluster_.is_member(version.worker)) version.worker = best_uploader(request, cluster_);
  version.worker = dispatcher_.unless_released(version.worker);
  version.number = dispatcher_.next_number();
  CO_LET(Entry staged, co_await dispatcher_.send_as(version.number, request, version.worker));
  pacer_.note_upload(request.attributes().content_seq(), version.bytes);
  move_to(staged, place);
  staged.set_id(raw(version.file));
  staged.set_seq(request.attributes().seq());
  staged.set_content_seq(request.attributes().content_seq());
  co_return note_staged(version, staged);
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
  // It was deleted long ago, with its directory.
  if (auto root = journal_.published(kRoot)) return std::move(*root);
  return fail(EIO, "the journal has lost the file's directory");
}

Async<bool> Staging::await(std::span<const Step> steps, Duration timeout, Seq last) {
  const Instant deadline = Clock::now() + timeout;
  for (const Step& step : steps) {
    if (step.kind != Step::Kind::kPut || key_of(step) > last) continue;
    if (!versions_.contains(key_of(step))) co_return false;
    const VersionPtr version = versions_.at(key_of(step));
    const auto ended = [&] { return version->state >= Version::State::kStaged; };
    if (!ended() && !co_await changed_.wait_until(ended, deadline - Clock::now())) co_return false;
    if (version->state == Version::State::kFailed) {
      co_return fail(*version->error, "can't upload {}: {}", journal_.describe(version->file),
                     version->error->text());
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
    start({&put, 1});
    CO_TRY(co_await await({&put, 1}, kNoDeadline));
  }
  const VersionPtr version = versions_.at(key_of(put));
  if (version->scaffold) CO_TRY(co_await take_out_of_scaffold(*version));
  co_return version->staged();
}

// If it has gone, that is found when it is to take its name.
Async<> Staging::move(Version& version, DentryKey to) {
  Entry staged = version.staged();
  auto arrival = co_await renamer_.rename(staged, to, std::nullopt);
  // An earlier sequencer has moved it, and given its name to another.
  if (version.scaffold && failed_with(arrival, EEXIST)) arrival = std::nullopt;
  if (!arrival) co_return Failure(arrival.error());
  Batch batch;
  erase_row(batch, upload_key(staged));
  move_to(staged, to);
  if (*arrival) *staged.mutable_base() = **arrival;
  co_return note_staged(version, staged, std::move(batch));
}

// The same name at every attempt.
Async<> Staging::take_out_of_scaffold(Version& version) {
  const uint64_t number = stable_hash({raw(version.directory), version.staged().content_seq()});
  const DentryKey to{version.scaffold->base, hidden_name(cluster_.epoch().job(), number)};
  // A successor that has not heard of the move would not know of that name.
  stale_.suspect(to.first);
  CO_TRY(co_await move(version, to));
  version.scaffold.reset();
  co_return Result<>{};
}

Async<> Staging::take_out_of_scaffolds(std::vector<VersionPtr> versions) {
  std::vector<VersionPtr> under_way;
  for (const VersionPtr& version : versions) {
    if (version->state == Version::State::kUploading) under_way.push_back(version);
    if (version->state == Version::State::kQueued) version->scaffold.reset();
  }
  co_await stop(under_way);
  std::erase_if(versions, [](const VersionPtr& version) { return !version->scaffold; });
  co_return co_await for_each_concurrently(
      cluster_.loop(), versions.size(), BackingTree::kCallsAtOnce,
      [&](size_t index) { return take_out_of_scaffold(*versions[index]); });
}

Async<> Staging::clear_scaffold(ScaffoldPtr scaffold, std::span<const Step> build) {
  std::unordered_set<Seq> in_place;
  for (const Step& step : build) {
    if (step.kind == Step::Kind::kPut && dentry_of(staged_as_it_is(step)) == scaffold->place_for(step.entry))
      in_place.insert(key_of(step));
  }
  std::vector<VersionPtr> others;
  for (const auto& [seq, version] : versions_) {
    if (version->scaffold == scaffold && !in_place.contains(seq)) others.push_back(version);
  }
  CO_TRY(co_await take_out_of_scaffolds(std::move(others)));
  // One of those may have the name that a file is to get.
  co_await stale_.clear();
  const auto has_stale = [&](const auto& item) { return stale_.has_any_in(item.second.stand_in); };
  if (std::ranges::any_of(scaffold->directories, has_stale))
    co_return fail(EAGAIN, "an outdated upload can't be removed yet");
  co_return Result<>{};
}

Async<bool> Staging::move_in(const Step& put, ScaffoldPtr scaffold) {
  const VersionPtr version = versions_.at(key_of(put));
  if (version->scaffold && version->scaffold != scaffold) CO_TRY(co_await take_out_of_scaffold(*version));
  Entry staged = version->staged();
  const DentryKey place = scaffold->place_for(put.entry);
  CO_LET(const auto arrival, co_await renamer_.name_upload(staged, place, std::nullopt));
  if (!arrival) co_return false;
  Batch batch;
  erase_row(batch, upload_key(staged));
  move_to(staged, place);
  *staged.mutable_base() = *arrival;
  version->scaffold = std::move(scaffold);
  CO_TRY(note_staged(*version, staged, std::move(batch)));
  co_return true;
}

Task<> Staging::discard_unneeded(const Plan& plan, Seq cut, const std::unordered_set<FileId>* only) {
  std::set<Seq> needed;
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::kPut) needed.insert(key_of(step));
  }
  std::vector<Seq> unneeded;
  const auto look_at = [&](auto first, auto end) {
    for (const auto& [file, seq] : std::ranges::subrange(first, end)) {
      if (seq > cut || needed.contains(seq)) continue;
      const auto record = journal_.pending().find(seq);
      if (!record || !is_unconfirmed(*record) || !record->flushed()) unneeded.push_back(seq);
    }
  };
  if (only == nullptr) {
    look_at(keys_by_file_.begin(), keys_by_file_.end());
  } else {
    for (const FileId file : *only) std::apply(look_at, keys_by_file_.equal_range(file));
  }
  co_await discard(std::move(unneeded));
}

Task<> Staging::discard_within(FileId directory) {
  std::vector<Seq> within;
  for (const auto& [seq, version] : versions_) {
    auto above = tree_.present(version->directory);
    while (above && id_of(*above) != directory) above = tree_.present(parent_of(*above));
    // One that is under way or queued may yet choose it.
    if (above || version->state != Version::State::kStaged) within.push_back(seq);
  }
  co_await discard(std::move(within));
}

Task<> Staging::discard(std::vector<Seq> keys) {
  std::vector<VersionPtr> discarded;
  for (const Seq key : keys) {
    if (VersionPtr version = take(key)) discarded.push_back(std::move(version));
  }
  co_await stop(discarded);
  for (const VersionPtr& version : discarded) {
    if (version->state == Version::State::kStaged) stale_.add(version->staged());
    version->scaffold.reset();
  }
  co_await stale_.clear();
  co_await scaffolds_.remove_unused();
}

Task<> Staging::stop(std::vector<VersionPtr> versions) {
  for (const VersionPtr& version : versions) version->abandoned = true;
  std::erase_if(versions,
                [](const VersionPtr& version) { return version->state != Version::State::kUploading; });
  for (const VersionPtr& version : versions) co_await dispatcher_.cancel(version->number, version->worker);
  for (const VersionPtr& version : versions) {
    while (version->state == Version::State::kUploading) co_await changed_.wait();
  }
}

Async<> Staging::vacate(FileId directory) {
  const auto versions_if = [&](const auto& wanted) {
    std::vector<VersionPtr> found;
    for (const auto& [seq, version] : versions_) {
      if (wanted(*version)) found.push_back(version);
    }
    return found;
  };
  if (scaffolds_.has_any_in(directory)) {
    scaffolds_.close_in(directory);
    auto taking = take_out_of_scaffolds(versions_if(
        [&](const Version& version) { return version.scaffold && version.scaffold->base == directory; }));
    CO_TRY(co_await std::move(taking));
    co_await scaffolds_.remove_unused();
  }
  const auto inside = versions_if([&](const Version& version) { return version.directory == directory; });
  co_await stop(inside);
  co_await stale_.clear();
  if (stale_.has_any_in(directory) || scaffolds_.has_any_in(directory))
    co_return fail(EAGAIN, "a hidden file in it can't be removed yet");
  for (const VersionPtr& version : inside) {
    if (version->state != Version::State::kStaged) continue;
    CO_LET(const Entry refuge, nearest_directory(version->file));
    const DentryKey to{id_of(refuge), version->staged().name()};
    if (to.first != directory) CO_TRY(co_await move(*version, to));
  }
  co_return Result<>{};
}

}  // namespace cistern::fs
