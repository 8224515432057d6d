#include "fs/backing/lookup/kept_listings.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstring>

#include "transport/base/unique_fd.hpp"
#include "transport/bytes/checksum.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace filesystem = std::filesystem;
namespace {

constexpr uint32_t kListingFormat = 1;
// It is in memory all at once.
constexpr int kMaxKeptEntries = 100'000;
constexpr size_t kKeptBatch = 1024;

}  // namespace

KeptListings::KeptListings(Cluster& cluster, ListingSource& store, BlockingPool& disk, Settings settings)
    : cluster_(cluster),
      store_(store),
      disk_(disk),
      settings_(std::move(settings)),
      turn_(cluster.loop(), 1) {
  cluster.rpc().serve(this, &KeptListings::on_drop);
}

filesystem::path KeptListings::file_of(FileId directory) const {
  return settings_.folder / fmt::format("{:016x}", raw(directory));
}

bool KeptListings::is_unchanged(FileId directory) const {
  return !changed_.contains(directory) && !changed_.contains(kAboveRoot);
}

std::optional<KeptListing> KeptListings::load(const Entry& directory) const {
  const UniqueFd file(::open(file_of(id_of(directory)).c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) return std::nullopt;
  std::string bytes(status.st_size, '\0');
  uint64_t sum = 0;
  if (file.read_at(bytes, 0).value_or(0) < sizeof sum) return std::nullopt;
  std::memcpy(&sum, bytes.data(), sizeof sum);
  bytes.erase(0, sizeof sum);
  KeptListing kept;
  if (checksum(bytes) != sum || !kept.ParseFromString(bytes) || kept.format() != kListingFormat)
    return std::nullopt;
  const Entry& then = kept.directory();
  const Duration age = (file_time_now() - then.checked()) * 1ns;
  // What is known of the directory itself may be newer.
  const bool holds = then.base().identity() == directory.base().identity() &&
                     (then.ctime() == directory.ctime() || then.checked() > directory.checked());
  return holds && age >= 0s && age < settings_.trusted_for ? std::optional(std::move(kept)) : std::nullopt;
}

// Returns the space that the others take.
uint64_t KeptListings::remove_expired() const {
  uint64_t used = 0;
  std::error_code error;
  filesystem::create_directories(settings_.folder, error);
  filesystem::permissions(settings_.folder, filesystem::perms::owner_all, error);
  for (const auto& item : filesystem::directory_iterator(settings_.folder, error)) {
    struct stat status{};
    if (::lstat(item.path().c_str(), &status) != 0) continue;
    const bool has_expired = file_time_now() * 1ns - status.st_mtime * 1s > settings_.trusted_for;
    if (!has_expired || ::unlink(item.path().c_str()) != 0) used += status.st_blocks * 512;
  }
  return used;
}

void KeptListings::save(FileId directory, const KeptListing& listing) {
  std::string bytes = listing.SerializeAsString();
  const uint64_t sum = checksum(bytes);
  bytes.insert(0, reinterpret_cast<const char*>(&sum), sizeof sum);
  if (settings_.trusted_for > 0s)
    used_ = (used_ ? *used_ : remove_expired()) + std::max<size_t>(bytes.size(), 4096);
  const filesystem::path draft = settings_.folder / fmt::format("draft-{:x}", random_number());
  const UniqueFd file(used_ > settings_.space ? -1
                                              : ::open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (file && file.write_at(bytes, 0) && ::rename(draft.c_str(), file_of(directory).c_str()) == 0) return;
  for (const filesystem::path& outdated : {draft, file_of(directory)}) ::unlink(outdated.c_str());
}

Async<Entry> KeptListings::list(const AncestorChain& directory, bool thorough, std::optional<size_t> most,
                                Take take) {
  const FileId id = directory_of(directory);
  if (settings_.folder.empty() || id == kAboveRoot || made_by_job(id))
    co_return co_await store_.list(directory, thorough, most, std::move(take));
  std::optional<KeptListing> kept;
  // After a change of members, another node may have heard of the job's changes.
  if (settings_.trusted_for > 0s && listed_.insert(id).second && !thorough && is_unchanged(id) &&
      !cluster_.members_have_changed())
    kept = co_await disk_.run([&] { return load(directory.links(0)); });
  if (kept) {
    for (auto entries = std::span(kept->entries().data(), kept->entries_size()); !entries.empty();) {
      std::vector<Entry> batch;
      for (; !entries.empty() && batch.size() < kKeptBatch; entries = entries.subspan(1))
        batch.push_back(*entries.front());
      co_await take(std::move(batch));
    }
    co_return kept->directory();
  }

  // A later job must not go back behind what this one has seen.
  bool renews = settings_.trusted_for > 0s;
  if (!renews) renews = co_await disk_.run([&] { return ::access(file_of(id).c_str(), F_OK) == 0; });
  if (!renews) co_return co_await store_.list(directory, thorough, most, std::move(take));
  KeptListing listing;
  listing.set_format(kListingFormat);
  const Take take_and_keep = [&](std::vector<Entry> entries) {
    if (listing.entries_size() <= kMaxKeptEntries)
      listing.mutable_entries()->Add(entries.begin(), entries.end());
    return take(std::move(entries));
  };
  CO_LET(const Entry itself, co_await store_.list(directory, thorough, most, take_and_keep));
  *listing.mutable_directory() = itself;
  if (listing.entries_size() <= kMaxKeptEntries && !itself.unsettled()) {
    cluster_.loop().spawn(
        [this, id, listing = std::move(listing)]() mutable { return keep(id, std::move(listing)); });
  } else {
    cluster_.loop().spawn([this, id] { return drop(id); });
  }
  co_return itself;
}

Task<> KeptListings::keep(FileId directory, KeptListing listing) {
  const auto turn = co_await turn_.acquire();
  if (is_unchanged(directory)) co_await disk_.run([&] { save(directory, listing); });
}

void KeptListings::note_change(FileId directory) {
  if (settings_.folder.empty() || (directory != kAboveRoot && made_by_job(directory))) return;
  if (changed_.insert(directory).second) cluster_.loop().spawn([this, directory] { return drop(directory); });
}

Task<> KeptListings::drop(FileId directory) {
  const auto turn = co_await turn_.acquire();
  co_await disk_.run([&] {
    std::error_code ignored;
    filesystem::remove_all(directory == kAboveRoot ? settings_.folder : file_of(directory), ignored);
    if (directory == kAboveRoot) used_.reset();
  });
}

Async<> KeptListings::on_drop(const DropListings& /*request*/) {
  if (!settings_.folder.empty()) co_await drop(kAboveRoot);
  co_return Result<>{};
}

Task<> KeptListings::drop_on_all_nodes() {
  if (settings_.folder.empty()) co_return;
  const DropListings request;
  co_await cluster_.on_each(cluster_.ranks(), [&](Rank rank) -> Task<> {
    std::ignore = co_await cluster_.call(rank, request, cluster_.peer_timeout());
  });
}

// Another job may have kept a listing from before they had drained.
Task<> KeptListings::settle() {
  for (const FileId directory : std::vector(changed_.begin(), changed_.end())) co_await drop(directory);
}

}  // namespace cistern::fs
