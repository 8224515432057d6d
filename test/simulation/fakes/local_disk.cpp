#include "test/simulation/fakes/local_disk.hpp"

#include <unistd.h>

#include <sys/stat.h>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

namespace cistern::simulation {
namespace filesystem = std::filesystem;
namespace {

// RocksDB syncs from threads of its own too.
std::mutex syncs_mutex;
// By inode too, since a cache that is wiped uses the same names again.
std::map<std::pair<filesystem::path, ino_t>, std::string> synced_contents;

std::string& synced_content(const filesystem::path& file) {
  struct stat status{};
  ::stat(file.c_str(), &status);
  return synced_contents[{file, status.st_ino}];
}

bool is_at_risk(const filesystem::path& file) {
  return file.filename().native().starts_with("blob-") ||
         (file.extension() == ".log" && file.parent_path().filename() == "journal");
}

std::string read_whole(const filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

std::set<filesystem::path> files_at_risk(const filesystem::path& cache) {
  std::set<filesystem::path> files;
  std::error_code error;
  for (const auto& file : filesystem::recursive_directory_iterator(cache, error)) {
    if (is_at_risk(file)) files.insert(file);
  }
  return files;
}

int note_sync(int descriptor) {
  std::error_code error;
  const filesystem::path file =
      filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), error);
  const std::scoped_lock lock(syncs_mutex);
  // A log only grows, so its length says it all.
  if (is_at_risk(file) && file.extension() == ".log")
    synced_content(file) = std::to_string(filesystem::file_size(file, error));
  if (is_at_risk(file) && file.extension() != ".log") synced_content(file) = read_whole(file);
  return 0;
}

}  // namespace

void cut_power(const filesystem::path& cache, Dice& dice) {
  const std::scoped_lock lock(syncs_mutex);
  // By a die of their own, since the length of a log may differ between runs of one seed.
  Dice own(dice.roll());
  for (const filesystem::path& file : files_at_risk(cache)) {
    const std::string& synced = synced_content(file);
    const uint64_t size = filesystem::file_size(file);
    if (file.extension() == ".log") {
      const uint64_t safe = synced.empty() ? 0 : std::stoull(synced);
      filesystem::resize_file(file, safe + (size - safe) * own.below(4) / 4);
    } else if (!own.one_in(3)) {
      std::ofstream(file, std::ios::binary) << synced;
      if (own.one_in(2)) filesystem::resize_file(file, size);
      if (synced.empty() && own.one_in(3)) filesystem::remove(file);
    }
  }
}

void damage_blobs(const filesystem::path& cache, Dice& dice) {
  for (const filesystem::path& file : files_at_risk(cache)) {
    std::string bytes = file.extension() == ".log" ? "" : read_whole(file);
    if (bytes.empty()) continue;
    const size_t offset = bytes.size() - 1 - dice.below(std::min<size_t>(bytes.size(), 8));
    std::fstream(file, std::ios::binary | std::ios::in | std::ios::out)
        .seekp(static_cast<std::streamoff>(offset))
        .put(static_cast<char>(bytes[offset] ^ 1));
  }
}

void forget_syncs() {
  const std::scoped_lock lock(syncs_mutex);
  synced_contents.clear();
}

}  // namespace cistern::simulation

extern "C" int fsync(int descriptor) { return cistern::simulation::note_sync(descriptor); }
extern "C" int fdatasync(int descriptor) { return cistern::simulation::note_sync(descriptor); }
