#include "daemon/cache/cache_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <fstream>
#include <thread>

#include "daemon/cache/cache_registry.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/host/default_caches.hpp"
#include "daemon/options/options.hpp"
#include "daemon/text/sizes.hpp"
#include "fs/buffer/blob.hpp"
#include "fs/cache/index/tier_allocator.hpp"
#include "fs/cache/upkeep/manifest_file.hpp"
#include "meta/kv/database.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr auto kByLinks = filesystem::copy_options::recursive | filesystem::copy_options::create_hard_links |
                          filesystem::copy_options::copy_symlinks;

constexpr std::string_view kMainId = "main-id";
constexpr std::string_view kStay = "stay";

// 0 if there is none.
uint64_t read_id(const filesystem::path& file) {
  uint64_t id = 0;
  std::ifstream(file) >> std::hex >> id;
  return id;
}

bool is_part_of_chunks(const std::string& name) {
  return ChunkFile::is_name(name) || name == kManifestName || name == ChunkLocations::kName;
}

// Covers the data files and the rows of both databases.
constexpr std::string_view kFormat = "cistern cache format 2\n";
// Its journal has no scaffolds, which the versions that wrote it would not understand. All else is the same.
constexpr std::string_view kFirstFormat = "cistern cache format 1\n";

}  // namespace

Result<CacheDirectory> CacheDirectory::open(const filesystem::path& parent, std::optional<uint64_t> size) {
  CacheDirectory cache;
  cache.path_ = parent / kName;
  const std::string name = printable(cache.path_.native());
  std::error_code error;
  filesystem::create_directories(parent, error);
  if (!error && ::mkdir(cache.path_.c_str(), 0700) != 0 && errno != EEXIST)
    error = {errno, std::generic_category()};
  if (error)
    return fail(error.value(), "can't make the cache {}: {}; name a writable local folder with --cache", name,
                error.message());
  struct stat status{};
  if (::stat(cache.path_.c_str(), &status) != 0 || status.st_uid != ::geteuid())
    return fail(EACCES, "the cache {} is another user's; name a folder of your own with --cache", name);
  TRY(cache.lock());
  if ((status.st_mode & 077U) != 0) ::chmod(cache.path_.c_str(), S_IRWXU);
  cache.is_sized_by_user_ = size.has_value();
  if (!size) {
    LET(size, default_cache_size(cache.path_, space_taken_in(cache.data())));
  }
  cache.size_ = *size;
  if (*size < kSmallestCache) {
    return fail(ENOSPC, "the cache {} has room for only {}; name a larger disk with --cache", name,
                format_size(*size));
  }
  return cache;
}

Result<> CacheDirectory::lock() {
  const std::string name = printable(path_.native());
  format_ = UniqueFd(::open((path_ / "format").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!format_)
    return fail(errno, "can't use the cache {}: {}; name a folder of your own with --cache", name,
                describe_errno(errno));
  // A daemon that has just been killed may have yet to let go.
  for (int tries = 0; ::flock(format_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
    if (tries == 100)
      return fail(EBUSY, "the cache {} is in use by another daemon; give each mount its own --cache", name);
    std::this_thread::sleep_for(10ms);
  }
  std::array<char, 64> found{};
  LET(const size_t length, format_.read_at(found, 0));
  const std::string_view format(found.data(), length);
  if (format.empty() || format == kFirstFormat) return format_.write_at(kFormat, 0);
  if (format == kFormat) return {};
  return fail(EPROTO,
              "the cache {} has a newer format, and is left untouched; use that version of Cistern, or "
              "another --cache",
              name);
}

Result<std::optional<CacheOwner>> CacheDirectory::owner_in(const filesystem::path& parent) {
  const filesystem::path path = parent / kName / "residence";
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return std::nullopt;
  std::string bytes(size_t{64} << 10U, '\0');
  const auto length = file.read_at(bytes, 0);
  CacheOwner found;
  if (length && found.ParseFromArray(bytes.data(), static_cast<int>(*length)) && found.cache() != 0)
    return found;
  return fail(EIO, "{} is damaged; use another --cache, or delete that one to give up what it holds",
              printable(path.native()));
}

Result<> CacheDirectory::set_cache_owner(const CacheOwner& cache_owner) const {
  const filesystem::path draft = path_ / "residence.new";
  const UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const UniqueFd folder(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!file || !file.write_at(cache_owner.SerializeAsString(), 0) || ::fsync(file.get()) != 0 ||
      ::rename(draft.c_str(), (path_ / "residence").c_str()) != 0 || ::fsync(format_.get()) != 0 ||
      ::fsync(folder.get()) != 0) {
    return fail(errno, "can't write in the cache {}: {}; name a working local disk with --cache",
                printable(path_.native()), describe_errno(errno));
  }
  return {};
}

bool CacheDirectory::has_blobs() const {
  std::error_code error;
  return std::ranges::any_of(filesystem::directory_iterator(data(), error), [](const auto& file) {
    return Blob::id_of_file(file.path().filename().native()).has_value();
  });
}

Result<> CacheDirectory::make_lasting() const {
  if (lasting_id()) return {};
  const UniqueFd file(::open((path_ / "id").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file || !file.write_at(fmt::format("{:016x}\n", random_number() | 1U), 0))
    return fail_errno("can't write in the cache " + printable(path_.native()));
  return {};
}

std::optional<uint64_t> CacheDirectory::lasting_id() const {
  const uint64_t id = read_id(path_ / "id");
  return id == 0 ? std::nullopt : std::optional(id);
}

std::string CacheDirectory::stay() const {
  std::string setting;
  std::getline(std::ifstream(path_ / kStay), setting);
  return setting;
}

Result<> CacheDirectory::make_lasting_for(const std::string& stay, const filesystem::path& backing) const {
  std::ofstream(path_ / kStay) << stay << '\n' << key_of(backing.native()) << '\n';
  return make_lasting();
}

bool CacheDirectory::is_of_store(const filesystem::path& backing) const {
  std::string key;
  for (std::ifstream file(path_ / kStay); file >> key;) continue;
  return key == key_of(backing.native());
}

void CacheDirectory::end_stay() const {
  std::error_code ignored;
  for (const std::string_view name : {std::string_view("id"), kStay})
    filesystem::remove(path_ / name, ignored);
}

void CacheDirectory::take_chunks_from(const CacheDirectory& other) const {
  std::error_code ignored;
  ::mkdir(data().c_str(), S_IRWXU);
  filesystem::rename(other.path() / "id", path_ / "id", ignored);
  for (const auto& file : filesystem::directory_iterator(other.data(), ignored)) {
    const std::string name = file.path().filename();
    if (is_part_of_chunks(name)) filesystem::rename(file, data() / name, ignored);
  }
  other.end_stay();
}

bool CacheDirectory::has_chunks() const {
  std::error_code error;
  return std::ranges::any_of(filesystem::directory_iterator(data(), error), [](const auto& file) {
    return ChunkFile::is_name(file.path().filename().native());
  });
}

void CacheDirectory::point_to(const CacheDirectory& main) const {
  std::error_code ignored;
  filesystem::remove(path_ / kMainCacheLink, ignored);
  filesystem::remove(path_ / kMainId, ignored);
  if (&main != this) filesystem::copy_file(main.path() / "id", path_ / kMainId, ignored);
  if (&main != this)
    filesystem::create_directory_symlink(main.path().parent_path(), path_ / kMainCacheLink, ignored);
}

Result<> CacheDirectory::sweep_writes(const CacheDirectory& main) const {
  std::error_code ignored;
  const filesystem::path owner = filesystem::read_symlink(path_ / kMainCacheLink, ignored);
  const bool is_mains = owner == main.path().parent_path();
  // Its disk may only be away, with or without a new cache in its place.
  const bool is_known = filesystem::exists(owner / kName / "format", ignored) &&
                        read_id(owner / kName / "id") == read_id(path_ / kMainId);
  for (const auto& blob : filesystem::directory_iterator(writes(), ignored)) {
    const bool is_linked = filesystem::is_symlink(owner / kName / "data" / blob.path().filename(), ignored);
    if (!is_linked && is_known) filesystem::remove(blob, ignored);
    if (is_known && (is_mains || !is_linked)) continue;
    return fail(
        EEXIST,
        "the cache {} holds undrained data of another mount whose daemon died, and is left untouched; "
        "drain it with `cistern recover --cache {}`, or, if that is gone, delete {}",
        printable(path_.native()), printable(owner.native()), printable(writes().native()));
  }
  return {};
}

// Each gets a second name on its own disk, which no later mount sweeps away.
Result<> CacheDirectory::set_linked_blobs_aside(const filesystem::path& aside) const {
  std::error_code error;
  const std::vector<filesystem::path> names(
      filesystem::directory_iterator(aside / kName / data().filename(), error), {});
  for (const filesystem::path& link : names) {
    const filesystem::path blob = filesystem::read_symlink(link, error);
    if (error || !filesystem::exists(blob, error)) continue;
    const filesystem::path folder = blob.parent_path().parent_path().parent_path() / aside.filename();
    filesystem::create_directory(folder, error);
    if (!error) filesystem::permissions(folder, filesystem::perms::owner_all, error);
    if (!error) filesystem::create_hard_link(blob, folder / blob.filename(), error);
    if (!error) filesystem::remove(link, error);
    if (!error) filesystem::create_symlink(folder / blob.filename(), link, error);
    if (error)
      return fail(error.value(), "can't set {} aside: {}", printable(blob.native()), error.message());
  }
  return {};
}

void CacheDirectory::remove_data(bool blobs, bool keeps_chunks) const {
  std::error_code ignored;
  for (const auto& file : filesystem::directory_iterator(data(), ignored)) {
    const std::string name = file.path().filename();
    const bool stays = Blob::id_of_file(name) ? !blobs : keeps_chunks && is_part_of_chunks(name);
    if (stays) continue;
    if (file.is_symlink(ignored)) filesystem::remove(filesystem::read_symlink(file, ignored), ignored);
    filesystem::remove(file, ignored);
  }
}

Result<> CacheDirectory::prepare() const {
  std::error_code ignored;
  filesystem::remove_all(shard(), ignored);
  remove_data(false, lasting_id().has_value());
  if (::mkdir(data().c_str(), S_IRWXU) != 0 && errno != EEXIST)
    return fail_errno("can't write in the cache " + printable(path_.native()));
  return {};
}

Result<> CacheDirectory::prepare_writes() const {
  const UniqueFd folder(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if ((::mkdir(writes().c_str(), S_IRWXU) != 0 && errno != EEXIST) || ::fsync(folder.get()) != 0)
    return fail_errno("can't write in the cache " + printable(path_.native()));
  return {};
}

size_t CacheDirectory::memory_per_database() const {
  return std::clamp<uint64_t>(size_ / 200, uint64_t{64} << 10U, uint64_t{16} << 20U);
}

Result<filesystem::path> CacheDirectory::set_aside(std::string_view prefix) const {
  std::string folder = path_.parent_path() / fmt::format("{}XXXXXX", prefix);
  if (::mkdtemp(folder.data()) == nullptr ||
      ::rename(path_.c_str(), (filesystem::path(folder) / kName).c_str()) != 0)
    return fail_errno("can't set the cache aside");
  TRY(set_linked_blobs_aside(folder));
  return folder;
}

Result<filesystem::path> CacheDirectory::set_journal_aside() const {
  std::string folder = path_.parent_path() / "given-up-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return fail_errno("can't set the cache aside");
  std::error_code error;
  filesystem::copy(path_, filesystem::path(folder) / kName, kByLinks, error);
  if (!error) TRY(set_linked_blobs_aside(folder));
  if (!error) filesystem::remove_all(journal(), error);
  if (error) return fail(error.value(), "can't set the cache aside: {}", error.message());
  return folder;
}

Result<> CacheDirectory::salvage_journal(const filesystem::path& aside) const {
  std::error_code error;
  filesystem::remove_all(journal(), error);
  if (!error) filesystem::copy(aside / kName / journal().filename(), journal(), kByLinks, error);
  if (error) return fail(error.value(), "can't bring the journal back: {}", error.message());
  const auto salvaged = Database::open(journal(), Database::Kind::kSalvaged, size_t{1} << 20U);
  if (salvaged) return {};
  return fail(salvaged.error(), "can't save the journal in {}: {}; {}", printable(path_.native()),
              salvaged.error().text(),
              failed_with(salvaged, EBADMSG) ? "delete that cache to give up what it holds" : "mend that");
}

void CacheDirectory::clear() const {
  std::error_code ignored;
  for (const filesystem::path& part : {path_ / "residence", journal(), shard(), job()})
    filesystem::remove_all(part, ignored);
  remove_data(true, lasting_id() || is_read_by_others(path_.parent_path()));
  if (!has_chunks()) filesystem::remove_all(data(), ignored);
}

void CacheDirectory::drop_chunks() const {
  std::error_code ignored;
  for (const auto& file : filesystem::directory_iterator(data(), ignored)) {
    if (is_part_of_chunks(file.path().filename())) filesystem::remove(file, ignored);
  }
}

}  // namespace cistern::daemon
