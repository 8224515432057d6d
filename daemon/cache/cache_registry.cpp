#include "daemon/cache/cache_registry.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/cache/cache_directory.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/launcher/launch.hpp"
#include "daemon/text/times.hpp"
#include "fs/cache/index/chunk_locations.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

// A line of JSON, padded so that it is rewritten in place. The folder's path follows.
constexpr size_t kRegistryLine = 1024;

// Not under $TMPDIR, which may be the job's own. Empty if it can't be used.
filesystem::path registry_folder() {
  const auto own = private_folder("/tmp");
  if (!own) return {};
  ::mkdir((*own / "caches").c_str(), S_IRWXU);
  return *own / "caches";
}

std::optional<RegisteredCache> read_registration(const filesystem::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(kRegistryLine + PATH_MAX, '\0');
  text.resize(file.read_at(text, 0).value_or(0));
  struct flock lock{.l_type = F_WRLCK};
  if (text.size() <= kRegistryLine || ::fcntl(file.get(), F_OFD_GETLK, &lock) != 0) return std::nullopt;
  try {
    auto cache = Json::parse(text.substr(0, kRegistryLine)).get<RegisteredCache>();
    cache.folder = text.substr(kRegistryLine);
    cache.is_live = lock.l_type != F_UNLCK;
    return cache;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<RegisteredCache> registered_caches() {
  const std::string host = key_of(host_name());
  std::vector<RegisteredCache> caches;
  std::error_code error;
  for (const auto& item : filesystem::directory_iterator(registry_folder(), error)) {
    auto cache = read_registration(item);
    if (!cache) continue;
    const bool is_of_use =
        cache->is_live ||
        filesystem::exists(CacheDirectory::data_in(cache->folder) / ChunkLocations::kName, error);
    if (!is_of_use) filesystem::remove(item, error);
    if (is_of_use && cache->host == host) caches.push_back(std::move(*cache));
  }
  std::ranges::sort(caches, std::greater(), &RegisteredCache::written_at);
  return caches;
}

bool is_read_by_others(const filesystem::path& folder) {
  const std::vector<RegisteredCache> caches = registered_caches();
  const auto found = std::ranges::find(caches, folder, &RegisteredCache::folder);
  return found != caches.end() && std::ranges::any_of(caches, [&](const auto& other) {
           return other.is_live && other.reads_from(*found);
         });
}

bool is_wanted(const filesystem::path& folder) {
  const auto own = read_registration(registry_folder() / key_of(folder.native()));
  return own && (own->is_live || is_read_by_others(folder));
}

UniqueFd open_chunk_locks() {
  const filesystem::path folder = registry_folder();
  return UniqueFd(folder.empty() ? -1
                                 : ::open((folder / "locks").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
}

CacheRegistration::CacheRegistration(RegisteredCache cache) : cache_(std::move(cache)) {
  cache_.host = key_of(host_name());
  cache_.is_live = true;
  const filesystem::path folder = registry_folder();
  if (folder.empty()) return;
  file_ =
      UniqueFd(::open((folder / key_of(cache_.folder.native())).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  struct flock lock{.l_type = F_RDLCK};
  ::fcntl(file_.get(), F_OFD_SETLK, &lock);
  write();
}

void CacheRegistration::note_space(uint64_t used, uint64_t needed) {
  if (used == cache_.used && needed == cache_.needed) return;
  cache_.used = used;
  cache_.needed = needed;
  write();
}

// If that fails, the job is only not known to the others.
void CacheRegistration::write() {
  cache_.written_at = seconds_now();
  std::ignore = file_.write_at(
      fmt::format("{:{}}\n{}", Json(cache_).dump(), kRegistryLine - 1, cache_.folder.native()), 0);
}

}  // namespace cistern::daemon
