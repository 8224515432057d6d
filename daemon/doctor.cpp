#include "daemon/doctor.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include "daemon/cache_directory.hpp"
#include "daemon/control/arguments.hpp"
#include "daemon/control/rendezvous.hpp"
#include "daemon/control/sizes.hpp"
#include "daemon/process.hpp"
#include "daemon/scratch.hpp"
#include "daemon/view.hpp"
#include "fs/fuse/passthrough.hpp"
#include "transport/ucx/worker.hpp"

namespace cistern {
namespace fs = std::filesystem;
namespace {

constexpr uint64_t kSmallCache = uint64_t{10} << 30U;
constexpr rlim_t kEnoughFiles = 16384;

// A `note` costs speed or a feature. With a `problem`, no mount works.
struct Finding {
  std::string_view check;
  std::string_view level;
  std::string text;
  std::string remedy;
};

// A folder that goes with its scope.
class TrialFolder {
 public:
  explicit TrialFolder(const fs::path& parent) : path_(parent / "cistern-doctor-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) path_.clear();
  }
  TrialFolder(const TrialFolder&) = delete;
  TrialFolder& operator=(const TrialFolder&) = delete;
  ~TrialFolder() { ::rmdir(path_.c_str()); }

  // Empty if it could not be made.
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

class Doctor {
 public:
  std::vector<Finding> examine(const MountOptions& options) {
    fs::path cache;
    for (const CacheOption& asked : options.caches) cache = check_cache(asked, options.scratch);
    check_mounting(cache);
    const bool has_rdma = check_network();
    check_limits(has_rdma);
    return std::move(findings_);
  }

 private:
  void fine(std::string_view check, std::string text) { findings_.push_back({check, "ok", std::move(text)}); }
  void note(std::string_view check, std::string text, std::string remedy) {
    findings_.push_back({check, "note", std::move(text), std::move(remedy)});
  }
  void problem(std::string_view check, std::string text, std::string remedy) {
    findings_.push_back({check, "problem", std::move(text), std::move(remedy)});
  }
  // For a message that ends with its remedy.
  void problem(std::string_view check, const Error& error) {
    const std::string text = error.text();
    const size_t end = text.rfind("; ");
    problem(check, text.substr(0, end), end == std::string::npos ? "mend that" : text.substr(end + 2));
  }

  // Returns the nearest folder of it that exists.
  fs::path check_cache(const CacheOption& asked, const std::string& scratch) {
    constexpr std::string_view kRemedy = "name a folder on a local SSD with --scratch or --cache";
    auto folder = asked.folder.empty() ? find_local_scratch(scratch, {}) : resolve_mount_point(asked.folder);
    if (!folder) problem("cache", folder.error());
    if (!folder) return {};
    std::error_code error;
    while (!fs::exists(*folder, error) && folder->has_relative_path()) *folder = folder->parent_path();
    const auto kind = local_file_system(*folder);
    const uint64_t own = space_taken_in(*folder / CacheDirectory::kName / "data");
    const uint64_t free = fs::space(*folder, error).available + own;
    const uint64_t size = asked.size.value_or(default_cache_size(*folder, own).value_or(0));
    const std::string text = fmt::format("{} in {}, on {}", format_size(size), printable(folder->native()),
                                         kind.value_or("a network file system"));
    if (TrialFolder(*folder).path().empty()) {
      problem("cache", "you can't write in " + printable(folder->native()), std::string(kRemedy));
    } else if (size < kSmallestCache) {
      problem("cache", "only " + text, std::string(kRemedy));
    } else if (size > free) {
      note("cache", fmt::format("{}, which has only {} free", text, format_size(free)),
           "give it a smaller size, or free some space");
    } else if (!kind || !outlasts_reboot(*folder)) {
      note("cache",
           text + (kind ? ", which takes the job's memory and does not outlast a reboot" : ", which is slow"),
           std::string(kRemedy));
    } else if (size < kSmallCache) {
      note("cache", "only " + text + "; larger checkpoints spill to the backing store", std::string(kRemedy));
    } else {
      fine("cache", text);
    }
    return *folder;
  }

  void check_mounting(const fs::path& cache) {
    auto opened = open_device();
    if (!opened) return problem("fuse", opened.error());
    const TrialFolder folder("/tmp");
    const DeviceOptions options{"doctor", MountRules().largest_request()};
    const auto view = View::create(folder.path(), options);
    const auto device = mount_device(std::move(*opened), folder.path(), options);
    if (device) {
      fine("fuse", "you can mount");
      check_passthrough(*device, cache);
      std::ignore = unmount_device(folder.path(), true);
    } else {
      const std::string text = "you can't mount on a folder: " + device.error().text();
      const std::string remedy = "ask an admin to install fusermount3 setuid (the fuse3 package)";
      view ? note("fuse", text, "use `cistern run --in-place`, or " + remedy) : problem("fuse", text, remedy);
    }
    if (view) return fine("in place", "you can mount in a namespace of your own");
    note("in place", "you can't mount in a namespace of your own, as `run --in-place` does",
         "give `run` a MOUNTPOINT, or ask an admin to allow user namespaces (the sysctl "
         "user.max_user_namespaces; AppArmor on Ubuntu)");
  }

  void check_passthrough(const Descriptor& device, const fs::path& cache) {
    const Descriptor probe(::open(cache.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    const std::string cause = passthrough::try_out(device.get(), probe.get());
    if (cause.empty()) return fine("passthrough", "the kernel reads large cached files by itself");
    note("passthrough",
         fmt::format("off, since {}; large cached files are read through the daemon, a little more slowly",
                     cause),
         cause.contains("CAP_SYS_ADMIN")
             ? "none is needed; an admin can give it to jobs with Cistern's Slurm prolog"
         : cause.contains("libfuse") ? "none is needed; the conda-forge toolchain has a newer libfuse"
         : cause.contains("Linux") ? "none is needed; it takes a newer kernel"
                                   : "name a folder on a plain local file system with --scratch or --cache");
  }

  bool check_network() {
    const auto lanes = ucx::find_lanes();
    if (!lanes) {
      problem("network", lanes.error().text(),
              "unset UCX_TLS and UCX_NET_DEVICES, or name what `ucx_info -d` lists");
      return false;
    }
    const auto has = [&](std::initializer_list<std::string_view> starts) {
      return std::ranges::any_of(*lanes, [&](const std::string& lane) {
        return std::ranges::any_of(starts, [&](std::string_view start) { return lane.starts_with(start); });
      });
    };
    const bool has_rdma = has({"rc_", "dc_", "ud_", "srd"});
    const std::string text = fmt::format("UCX {} has {}", ucx::version(), fmt::join(*lanes, ", "));
    std::error_code error;
    if (!has_rdma && !has({"tcp/"})) {
      problem("network", text + ", and so reaches no other node", "unset UCX_TLS and UCX_NET_DEVICES");
    } else if (!has_rdma && !fs::is_empty("/sys/class/infiniband", error) && !error) {
      note("network", text + ", but does not use this node's RDMA devices",
           "install rdma-core and UCX's modules for it, and unset UCX_TLS");
    } else if (ucx::version().starts_with("1.13.")) {
      note("network", text + "; this version aborts on garbage sent to its port",
           "keep port scanners off the nodes, or build with the conda-forge toolchain");
    } else {
      fine("network", text);
    }
    const auto address = resolve_address(host_name());
    if (address && !is_loopback(*address)) {
      const std::string found = format_address(*address);
      fine("address", "other nodes reach this one at " + found.substr(0, found.find(':')));
    } else {
      note("address",
           fmt::format("the host's name, {}, has no address that other nodes can reach",
                       printable(host_name())),
           "for a job of several nodes, name an interface with --listen, such as ib0 or eth0");
    }
    return has_rdma;
  }

  void check_limits(bool has_rdma) {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    const std::string files = fmt::format("the daemon may open {} files", limit.rlim_max);
    limit.rlim_max >= kEnoughFiles
        ? fine("open files", files)
        : note("open files", files + ", and needs some for each peer and each open file",
               fmt::format("ask an admin to raise `ulimit -Hn` to {} or more", kEnoughFiles));
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    const std::string locked = limit.rlim_max == RLIM_INFINITY ? "unlimited" : format_size(limit.rlim_max);
    const uint64_t needed = 2 * kTransferBuffers * kBulkSize;
    if (limit.rlim_max >= needed) return fine("locked memory", locked);
    if (!has_rdma) return fine("locked memory", locked + "; only RDMA needs more");
    note("locked memory", fmt::format("{}, and RDMA needs {}", locked, format_size(needed)),
         "ask an admin to set `ulimit -l` to unlimited, for slurmd too");
  }

  std::vector<Finding> findings_;
};

}  // namespace

int run_doctor(std::span<char*> arguments) {
  DoctorOptions options;
  const auto declare = [&](CLI::App& app) { declare_doctor_options(app, options); };
  if (const auto status = parse_daemon_arguments(declare, arguments)) return *status;

  const std::vector<Finding> findings = Doctor().examine(options.mount);
  Json all = Json::array();
  if (!options.as_json) fmt::print("on {}:\n", printable(host_name()));
  for (const Finding& finding : findings) {
    all.push_back({{"check", finding.check},
                   {"level", finding.level},
                   {"finding", finding.text},
                   {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}});
    if (options.as_json) continue;
    fmt::print("{:<8} {:<14} {}\n", finding.level, finding.check, finding.text);
    if (!finding.remedy.empty()) fmt::print("{:<23} remedy: {}\n", "", finding.remedy);
  }
  if (options.as_json) fmt::print("{}", to_line(all));
  return std::ranges::count(findings, "problem", &Finding::level) > 0 ? kFailed : kDone;
}

}  // namespace cistern
