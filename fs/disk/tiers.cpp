#include "fs/disk/tiers.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "fs/disk/locality.hpp"
#include "fs/disk/tier_ranking.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kProbeReads = 15;
constexpr size_t kProbeRead = 128 << 10U;

// The median of reads of the size that FUSE asks for, past the page cache.
Result<Duration> time_reads(LocalDisk& local_disk) {
  LocalFile probe(local_disk, "probe");
  LET(const auto file, probe.open());
  std::string bytes(kProbeRead, 'p');
  for (size_t part = 0; part < kProbeReads; ++part) TRY(file->write_at(bytes, part * kProbeRead));
  if (::fdatasync(file->get()) != 0) return fail_errno("sync");
  ::posix_fadvise(file->get(), 0, 0, POSIX_FADV_DONTNEED);
  ::posix_fadvise(file->get(), 0, 0, POSIX_FADV_RANDOM);
  std::vector<Duration> times;
  for (size_t part = 0; part < kProbeReads; ++part) {
    const Instant began = Clock::now();
    TRY(file->read_at(bytes, part * 4 % kProbeReads * kProbeRead));
    times.push_back(Clock::now() - began);
  }
  std::ranges::sort(times);
  return times[kProbeReads / 2];
}

}  // namespace

void Tier::bind_thread() const {
  static thread_local const Tier* present = nullptr;
  if (!cpus.empty() && std::exchange(present, this) != this) move_thread_to(cpus);
}

void survey_tiers(Tiers& tiers) {
  for (Tier& tier : tiers) tier.cpus = cpus_near(disk_of(tier.local_disk.directory()));
  if (tiers.size() < 2) return;
  std::map<dev_t, Duration> by_device;
  std::vector<Duration> times;
  for (Tier& tier : tiers) {
    struct stat status{};
    ::fstat(tier.local_disk.directory().get(), &status);
    // One that can't be measured comes last.
    if (!by_device.contains(status.st_dev))
      by_device[status.st_dev] = time_reads(tier.local_disk).value_or(1s);
    tier.read_time = times.emplace_back(by_device.at(status.st_dev));
  }
  const std::vector<unsigned> levels = rank_tiers(times);
  for (size_t index = 0; index < tiers.size(); ++index) tiers[index].level = levels[index];
}

}  // namespace cistern::fs
