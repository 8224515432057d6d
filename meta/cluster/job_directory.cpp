#include "meta/cluster/job_directory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

namespace cistern::meta {
namespace {

constexpr std::string_view kSharedFolder = ".cistern";

std::string epoch_file(uint64_t number) { return fmt::format("epoch-{}", number); }
std::string former_file(uint64_t job) { return fmt::format("former-{:016x}", job); }
std::string record_file(Rank rank) { return fmt::format("record-{}", raw(rank)); }
std::string host_file(uint64_t host) { return fmt::format("host-{:016x}", host); }
// Where a name that is a directory has its content.
std::string inside(const std::string& name) { return name + "/content"; }
std::string rank_file(Rank rank) { return fmt::format("rank-{}", raw(rank)); }

Failure cannot_write(const std::filesystem::path& path) {
  return fail_errno("can't write in the job directory " + printable(path.native()));
}

// NFS keeps saying that a name is absent until its directory is opened again.
void look_again(int at, const char* directory) {
  const UniqueFd opened(::openat(at, directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

// Other users' jobs meet in the same folder, so it is as open as the directory that holds it.
void make_shared_folder(const std::filesystem::path& folder) {
  struct stat parent{};
  if (::stat(folder.parent_path().c_str(), &parent) == 0) ::mkdir(folder.c_str(), parent.st_mode & 07777U);
  look_again(AT_FDCWD, folder.parent_path().c_str());
}

// A node that can't start removes the directory if nobody has a rank in it yet, and any job that ends
// removes the shared folder if that is empty.
template <class Work>
auto despite_removal(const Work& work) {
  constexpr int kMaxAttempts = 10;
  for (int attempts = 1;; ++attempts) {
    auto done = work();
    const bool was_removed =
        failed_with(done, ENOENT) || failed_with(done, EEXIST) || failed_with(done, ESTALE);
    if (!was_removed || attempts == kMaxAttempts) return done;
  }
}

}  // namespace

Result<JobDirectory> JobDirectory::open(const std::filesystem::path& path) {
  JobDirectory job;
  job.path_ = path;
  TRY(despite_removal([&] { return job.make(); }));
  return job;
}

Result<> JobDirectory::make() {
  if (path_.parent_path().filename() == kSharedFolder) make_shared_folder(path_.parent_path());
  const std::string what = "job directory " + printable(path_.native());
  if (::mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST) return fail_errno("can't make the " + what);
  look_again(AT_FDCWD, path_.parent_path().c_str());
  UniqueFd opened(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!opened) return fail_errno("can't open the " + what);
  directory_ = std::move(opened);
  return {};
}

Result<std::string> JobDirectory::claim_first(const std::string& name, std::string_view content) {
  return despite_removal([&]() -> Result<std::string> {
    TRY(make());
    return claim(name, content);
  });
}

Result<Epoch> JobDirectory::inspect(const std::filesystem::path& path, std::optional<uint64_t> former_job) {
  look_again(AT_FDCWD, path.parent_path().c_str());
  JobDirectory job;
  job.path_ = path;
  job.directory_ = UniqueFd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (job.directory_) return former_job ? job.former_epoch(*former_job) : job.latest_epoch();
  if (errno == ENOENT) return Epoch();
  return fail_errno("can't open the job directory " + printable(path.native()));
}

Result<Secret> JobDirectory::secret() {
  LET(std::string key, claim_first("secret", random_bytes(Secret::kSize)));
  // By a file just made, since the store may map this user to another, or keep no modes.
  const std::string draft = fmt::format("claim-{:016x}", random_number());
  const UniqueFd sample(
      ::openat(directory_.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  struct stat own{};
  struct stat found{};
  const bool known = sample && ::fstat(sample.get(), &own) == 0 &&
                     ::fstatat(directory_.get(), "secret", &found, AT_SYMLINK_NOFOLLOW) == 0;
  ::unlinkat(directory_.get(), draft.c_str(), 0);
  if (known && (found.st_uid != own.st_uid || (found.st_mode & ~own.st_mode & 077U) != 0))
    return fail(EACCES, "{} is not yours alone", printable((path_ / "secret").native()));
  return Secret::from_bytes(std::move(key));
}

Result<std::string> JobDirectory::claim_rank(Rank rank, const std::string& address) {
  return claim(rank_file(rank), address);
}

Result<std::string> JobDirectory::address_of(Rank rank) { return read(rank_file(rank)); }

void JobDirectory::forget_rank(Rank rank) { erase(rank_file(rank)); }

void JobDirectory::remove_if_unused() {
  if (names_starting("rank-").empty() && names_starting("epoch-").empty()) remove();
}

Result<Epoch> JobDirectory::claim_epoch(const Epoch& epoch) {
  if (epoch.number() == 1) {
    LET(const Epoch earlier, latest_epoch());
    if (!earlier.lost().empty()) TRY(claim(former_file(earlier.job()), earlier.SerializeAsString()));
    forget_epochs();
  } else if (const auto last = read_epoch(epoch_file(epoch.number() - 1));
             !last || last->job() != epoch.job()) {
    if (!last && last.error().code != ENOENT) return last;
    return fail(ESTALE, "the job directory {} has been removed, or taken over by another job",
                printable(path_.native()));
  }
  TRY(plant_epoch(epoch));
  return read_epoch(epoch_file(epoch.number()));
}

Result<> JobDirectory::plant_epoch(const Epoch& epoch) {
  TRY(claim(epoch_file(epoch.number()), epoch.SerializeAsString()));
  return {};
}

Result<Epoch> JobDirectory::latest_epoch() {
  uint64_t latest = 0;
  for (const std::string& name : names_starting("epoch-"))
    latest = std::max<uint64_t>(latest, std::strtoull(&name[name.find('-') + 1], nullptr, 10));
  return latest == 0 ? Epoch() : read_epoch(epoch_file(latest));
}

Result<Epoch> JobDirectory::former_epoch(uint64_t job) {
  auto epoch = read_epoch(former_file(job));
  return failed_with(epoch, ENOENT) ? Epoch() : epoch;
}

Result<Epoch> JobDirectory::read_epoch(const std::string& name) {
  LET(const std::string content, read(name));
  Epoch epoch;
  if (!epoch.ParseFromString(content) || epoch.format() != kEpochFormat ||
      (name != epoch_file(epoch.number()) && name != former_file(epoch.job()))) {
    return fail(EPROTO, "{} is damaged, or has a newer format, and is left untouched",
                printable((path_ / name).native()));
  }
  return epoch;
}

Result<std::map<uint64_t, uint32_t>> JobDirectory::answer_roll_call(uint64_t host, uint32_t tasks) {
  const std::string own = host_file(host);
  if (!read(own)) TRY(claim_first(own, std::to_string(tasks)));
  std::map<uint64_t, uint32_t> hosts;
  for (const std::string& name : names_starting("host-")) {
    const auto count = read(name);
    if (failed_with(count, ENOENT)) continue;
    if (!count) return Failure(count.error());
    hosts[std::strtoull(&name[name.find('-') + 1], nullptr, 16)] = std::strtoul(count->c_str(), nullptr, 10);
  }
  return hosts;
}

Result<> JobDirectory::forget_old_answers(uint64_t host, Duration age) {
  const auto time_of = [&](const std::string& name) -> std::optional<Duration> {
    struct stat status{};
    if (::fstatat(directory_.get(), name.c_str(), &status, 0) != 0) return std::nullopt;
    return status.st_mtime * 1s;
  };
  // By the store's own clock.
  LET(const std::string draft, write_draft({}));
  const auto now = time_of(draft);
  erase(draft);
  for (const std::string& name : names_starting("host-")) {
    const auto answered = time_of(name);
    if (name == host_file(host) || (now && answered && *now - *answered > age + 1s)) erase(name);
  }
  return {};
}

Result<> JobDirectory::write_note(std::string_view content) { return replace("status", content); }

Result<> JobDirectory::write_record(Rank rank, std::string_view content) {
  return replace(record_file(rank), content);
}

Result<std::string> JobDirectory::read_record(Rank rank) { return read(record_file(rank)); }

Result<> JobDirectory::replace(const std::string& name, std::string_view content) {
  LET(const std::string draft, write_draft(content));
  if (::renameat(directory_.get(), draft.c_str(), directory_.get(), name.c_str()) == 0) return {};
  const int error = errno;
  ::unlinkat(directory_.get(), draft.c_str(), 0);
  return fail(error);
}

void JobDirectory::erase_note() { ::unlinkat(directory_.get(), "status", 0); }

Result<> JobDirectory::erase_manifest() {
  if (::unlinkat(directory_.get(), "manifest", 0) == 0)
    ::fsync(directory_.get());
  else if (errno != ENOENT)
    return fail_errno("can't remove the manifest in " + printable(path_.native()));
  return {};
}

void JobDirectory::remove() {
  std::ignore = erase_manifest();
  erase_note();
  for (const std::string_view prefix : {"rank-", "epoch-", "claim-", "host-", "record-"})
    erase_starting(prefix);
  erase("secret");
  ::rmdir(path_.c_str());
  if (path_.parent_path().filename() == kSharedFolder) ::rmdir(path_.parent_path().c_str());
}

Result<std::string> JobDirectory::write_draft(std::string_view content) {
  std::string draft = fmt::format("claim-{:016x}", random_number());
  const UniqueFd file(
      ::openat(directory_.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file && file.write_at(content, 0) && ::fsync(file.get()) == 0) return draft;
  Failure failure = cannot_write(path_);
  ::unlinkat(directory_.get(), draft.c_str(), 0);
  return failure;
}

Result<std::string> JobDirectory::claim(const std::string& name, std::string_view content) {
  const int folder = directory_.get();
  const auto draft = write_draft(content);
  Result<> linked = draft ? Result<>{} : Failure(draft.error());
  if (draft && ::linkat(folder, draft->c_str(), folder, name.c_str(), 0) != 0) {
    const bool has_no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
    linked = has_no_links ? link_without_links(*draft, name) : cannot_write(path_);
  }
  if (draft) ::unlinkat(folder, draft->c_str(), 0);
  ::fsync(folder);
  // On NFS a link can succeed and report failure, so the file itself says who won.
  auto winner = read(name);
  if (!winner) TRY(linked);
  return winner;
}

// Like a link, a directory with something in it can't take the place of another.
Result<> JobDirectory::link_without_links(const std::string& draft, const std::string& name) {
  const int folder = directory_.get();
  const std::string box = draft + "0";
  if (::mkdirat(folder, box.c_str(), 0700) == 0 &&
      ::renameat(folder, draft.c_str(), folder, inside(box).c_str()) == 0 &&
      ::renameat(folder, box.c_str(), folder, name.c_str()) == 0)
    return {};
  Failure failure = cannot_write(path_);
  erase(box);
  return failure;
}

void JobDirectory::erase(const std::string& name) {
  if (::unlinkat(directory_.get(), name.c_str(), 0) == 0 || errno != EISDIR) return;
  ::unlinkat(directory_.get(), inside(name).c_str(), 0);
  ::unlinkat(directory_.get(), name.c_str(), AT_REMOVEDIR);
}

Result<std::string> JobDirectory::read(const std::string& name) {
  const std::string what = "can't read " + printable((path_ / name).native());
  look_again(directory_.get(), ".");
  const UniqueFd file(::openat(directory_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return fail_errno(what);
  if (S_ISDIR(status.st_mode)) return read(inside(name));
  std::string content(std::min<size_t>(status.st_size, kLargestFile), '\0');
  LET(const size_t count, file.read_at(content, 0));
  content.resize(count);
  return content;
}

std::vector<std::string> JobDirectory::names_starting(std::string_view prefix) {
  std::vector<std::string> names;
  DIR* const listing = ::fdopendir(::openat(directory_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (listing == nullptr) return names;
  while (const dirent* item = ::readdir(listing)) {
    const std::string_view name = item->d_name;
    const bool numbered = name.find_first_not_of("0123456789abcdef", prefix.size()) == std::string_view::npos;
    if (name.starts_with(prefix) && numbered) names.emplace_back(name);
  }
  ::closedir(listing);
  return names;
}

void JobDirectory::erase_starting(std::string_view prefix) {
  for (const std::string& name : names_starting(prefix)) erase(name);
}

}  // namespace cistern::meta
