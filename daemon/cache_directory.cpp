#include "daemon/cache_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "daemon/control/options.hpp"
#include "daemon/control/sizes.hpp"
#include "daemon/scratch.hpp"
#include "meta/journal/ledger.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

// Covers the data files and the rows of both databases.
constexpr std::string_view kFormat = "cistern cache format 1\n";

}  // namespace

Result<CacheDirectory> CacheDirectory::open(const fs::path& parent, std::optional<uint64_t> size) {
  CacheDirectory cache;
  cache.path_ = parent / "cistern-cache";
  const std::string name = printable(cache.path_.native());
  std::error_code error;
  fs::create_directories(parent, error);
  if (!error && ::mkdir(cache.path_.c_str(), 0700) != 0 && errno != EEXIST)
    error = {errno, std::generic_category()};
  if (error)
    return fail(error.value(), "can't make the cache {}: {}; name a writable local folder with --cache", name,
                error.message());
  TRY(cache.lock());
  if (cache.holds_undrained_data()) {
    return fail(EEXIST,
                "the cache {} holds undrained data of a daemon that died, and is left untouched; use another "
                "--cache, or delete it to give that data up",
                name);
  }
  cache.clear();
  if (::mkdir(cache.data().c_str(), 0700) != 0) return fail_errno("can't write in the cache " + name);
  if (!size) {
    LET(size, default_cache_size(cache.path_));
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
  format_ = Descriptor(::open((path_ / "format").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!format_)
    return fail(errno, "can't use the cache {}: {}; name a folder of your own with --cache", name,
                describe_errno(errno));
  if (::flock(format_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return fail(EBUSY, "the cache {} is in use by another daemon; give each mount its own --cache", name);
  }
  std::array<char, 64> found{};
  LET(const size_t length, format_.read_at(found, 0));
  if (length == 0) return format_.write_at(kFormat, 0);
  if (std::string_view(found.data(), length) == kFormat) return {};
  return fail(EPROTO,
              "the cache {} has a newer format, and is left untouched; use that version of Cistern, or "
              "another --cache",
              name);
}

bool CacheDirectory::holds_undrained_data() const {
  std::error_code error;
  if (!fs::exists(journal(), error)) return false;
  const auto ledger = Ledger::open(journal(), size_t{1} << 20U);
  if (!ledger || !ledger->pending().empty()) return true;
  // With other nodes, the journal that says which of these have drained may have been elsewhere.
  return !fs::exists(job(), error) &&
         std::ranges::any_of(fs::directory_iterator(data(), error), [](const auto& file) {
           return file.path().filename().native().starts_with("blob-");
         });
}

size_t CacheDirectory::memory_per_database() const {
  return std::clamp<uint64_t>(size_ / 200, uint64_t{64} << 10U, uint64_t{16} << 20U);
}

void CacheDirectory::clear() const {
  std::error_code ignored;
  for (const fs::path& part : {journal(), data(), shard(), job()}) fs::remove_all(part, ignored);
}

}  // namespace cistern
