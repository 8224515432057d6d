#include "fs/drain/staging.hpp"

#include <spdlog/spdlog.h>

namespace cistern {
namespace {

constexpr size_t kFilesPerNode = 8;

}  // namespace

Staging::Staging(Cluster& cluster, const Ledger& ledger, const Backing& backing, BlockingPool& pool)
    : cluster_(cluster), ledger_(ledger), backing_(backing), pool_(pool), changed_(cluster.loop()) {}

void Staging::start(const Plan& plan) {
  for (const Step& step : plan.steps) {
    if (step.kind != Step::Kind::kPut) continue;
    VersionPtr& version = versions_[key_of(step)];
    if (version && version->state != Version::State::kFailed) continue;
    version = std::make_shared<Version>();
    version->file = id_of(step.entry);
    *version->upload.mutable_layout() = step.layout.store();
    *version->upload.mutable_attributes() = step.entry;
    version->worker = best_uploader(version->upload, cluster_.self());
    cluster_.loop().spawn([this, version] { return upload(version); });
  }
}

Task<> Staging::upload(VersionPtr version) {
  Semaphore& slots = slots_.try_emplace(version->worker, cluster_.loop(), kFilesPerNode).first->second;
  const auto slot = co_await slots.acquire();
  if (version->abandoned) co_return;
  version->state = Version::State::kUploading;
  auto uploaded = co_await attempt(*version, 0);
  // The drain may have moved the directory just then, or someone else may have deleted it.
  for (size_t skip = 1; !uploaded && !is_transient(uploaded.error()) && version->staged.directory != kRoot &&
                        !version->abandoned;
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
  CO_LET(const Path path, ledger_.landed_path(id_of(directory)));
  version.staged = {id_of(directory), hidden_name(), version.upload.attributes().seq()};
  disturbed_.insert(id_of(directory));
  Upload& request = version.upload;
  request.mutable_directory()->Assign(path.begin(), path.end());
  request.set_directory_identity(directory.base().identity());
  request.set_name(version.staged.name);
  CO_LET(version.staged.found, co_await cluster_.call<Entry>(version.worker, request, kNoDeadline));
  co_return Result<>{};
}

Result<Entry> Staging::nearest_directory(FileId file, size_t skip) const {
  auto entry = ledger_.object(file);
  while (entry && (entry = ledger_.object(parent_of(*entry)))) {
    // Not one that the job has removed, or in which the store would refuse a new file.
    const auto landed = ledger_.landed(id_of(*entry));
    const bool usable =
        !entry->removed() && landed && !landed->removed() && (landed->mode() & entry->mode() & 0222U) != 0;
    if (landed && (id_of(*entry) == kRoot || (usable && skip == 0))) return *landed;
    if (usable) --skip;
  }
  return fail(EIO, "the journal has lost the file's directory");
}

Async<bool> Staging::await(const Plan& plan, Duration timeout) {
  const Instant deadline = Clock::now() + timeout;
  for (const Step& step : plan.steps) {
    if (step.kind != Step::Kind::kPut) continue;
    const VersionPtr version = versions_.at(key_of(step));
    const auto ended = [&] { return version->state >= Version::State::kStaged; };
    if (!co_await changed_.wait_until(ended, deadline - Clock::now())) co_return false;
    if (version->state == Version::State::kFailed) {
      co_return fail(version->error.code, "can't upload {}: {}", ledger_.describe(version->file),
                     version->error.text());
    }
  }
  co_return true;
}

Async<Staging::Staged> Staging::staged(const Step& put) {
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
  std::vector<VersionPtr> unneeded;
  std::erase_if(versions_, [&](const auto& item) {
    if (item.first > cut || needed.contains(item.first)) return false;
    unneeded.push_back(item.second);
    return true;
  });
  co_await stop(unneeded);
  std::ignore = co_await for_each_concurrently(
      cluster_.loop(), unneeded.size(), kFilesPerNode, [&](size_t index) -> Async<> {
        if (unneeded[index]->state != Version::State::kStaged) co_return Result<>{};
        const Staged& staged = unneeded[index]->staged;
        const auto erased = co_await erase(staged);
        if (!erased)
          spdlog::warn("can't remove {} from the backing store: {}", staged.name, erased.error().text());
        co_return Result<>{};
      });
}

Task<> Staging::stop(std::vector<VersionPtr> versions) {
  for (const VersionPtr& version : versions) version->abandoned = true;
  std::erase_if(versions,
                [](const VersionPtr& version) { return version->state != Version::State::kUploading; });
  for (const VersionPtr& version : versions) {
    CancelUpload cancel;
    cancel.set_name(version->staged.name);
    std::ignore = co_await cluster_.call(version->worker, cancel, cluster_.peer_timeout());
  }
  for (const VersionPtr& version : versions) {
    while (version->state == Version::State::kUploading) co_await changed_.wait();
  }
}

Async<> Staging::erase(const Staged& staged) {
  CO_LET(const Path path, ledger_.landed_path(staged.directory));
  disturbed_.insert(staged.directory);
  co_return co_await pool_.run([&]() -> Result<> {
    LET(const BackingFile directory, backing_.directory(path));
    return directory.remove(staged.name, false);
  });
}

Async<> Staging::vacate(FileId directory) {
  std::vector<VersionPtr> inside;
  for (const auto& [seq, version] : versions_) {
    if (version->staged.directory == directory) inside.push_back(version);
  }
  if (inside.empty()) co_return Result<>{};
  co_await stop(inside);
  CO_LET(const Path from, ledger_.landed_path(directory));
  for (const VersionPtr& version : inside) {
    if (version->state != Version::State::kStaged) continue;
    CO_LET(const Entry refuge, nearest_directory(version->file));
    if (id_of(refuge) == directory) continue;
    CO_LET(const Path to, ledger_.landed_path(id_of(refuge)));
    CO_TRY(co_await pool_.run([&]() -> Result<> {
      LET(const BackingFile source, backing_.directory(from));
      LET(const BackingFile destination, backing_.directory(to));
      return source.rename(version->staged.name, destination, version->staged.name, false);
    }));
    version->staged.directory = id_of(refuge);
    disturbed_.insert(id_of(refuge));
  }
  co_return Result<>{};
}

}  // namespace cistern
