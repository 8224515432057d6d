#include <fcntl.h>
#include <sys/resource.h>

#include "daemon/cache/cache_directory.hpp"
#include "daemon/cache/scratch.hpp"
#include "daemon/doctor/doctor_checks.hpp"
#include "daemon/host/control_endpoint.hpp"
#include "daemon/startup/namespace_mount.hpp"
#include "daemon/text/sizes.hpp"
#include "fs/fuse/session/passthrough.hpp"
#include "transport/base/path.hpp"
#include "transport/base/tuning.hpp"
#include "transport/ucx/settings.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
namespace {

constexpr uint64_t kSmallCache = uint64_t{10} << 30U;
constexpr rlim_t kEnoughFiles = 16384;

// A folder that goes with its scope.
class TrialFolder {
 public:
  explicit TrialFolder(const filesystem::path& parent) : path_(parent / "cistern-doctor-XXXXXX") {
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

class NodeCheck {
 public:
  explicit NodeCheck(FindingList& findings) : findings_(findings) {}

  void run(const MountOptions& options) {
    filesystem::path cache;
    for (const CacheOption& asked : options.caches) cache = check_cache(asked, options);
    check_mounting(cache);
    check_limits();
  }

 private:
  void fine(std::string_view check, const std::string& text) { findings_.fine(check, text); }
  void note(std::string_view check, const std::string& text, std::string_view remedy) {
    findings_.add(check, Finding::NOTE, text, remedy);
  }
  void problem(std::string_view check, const std::string& text, std::string_view remedy) {
    findings_.add(check, Finding::PROBLEM, text, remedy);
  }
  void problem(std::string_view check, const Error& error) { findings_.add(check, Finding::PROBLEM, error); }

  // Returns the nearest folder of it that exists.
  filesystem::path check_cache(const CacheOption& asked, const MountOptions& options) {
    constexpr std::string_view kRemedy = "name a folder on a local SSD with --scratch or --cache";
    std::vector<filesystem::path> backing;
    if (!options.backing.empty()) backing.push_back(resolve_mount_point(options.backing));
    auto folder = asked.folder.empty() ? find_local_scratch(options.scratch, backing)
                                       : resolve_mount_point(asked.folder);
    if (!folder) problem("cache", folder.error());
    if (!folder) return {};
    if (!backing.empty() && is_within(*folder, backing.front())) {
      problem("cache", printable(folder->native()) + " is inside the backing directory", kRemedy);
      return {};
    }
    std::error_code error;
    while (!filesystem::exists(*folder, error) && folder->has_relative_path())
      *folder = folder->parent_path();
    const auto kind = local_file_system(*folder);
    const uint64_t own = space_taken_in(*folder / CacheDirectory::kName / "data");
    const uint64_t free = filesystem::space(*folder, error).available + own;
    const uint64_t size = asked.size.value_or(default_cache_size(*folder, own).value_or(0));
    const std::string text = fmt::format("{} in {}, on {}", format_size(size), printable(folder->native()),
                                         kind.value_or("a network file system"));
    if (TrialFolder(*folder).path().empty()) {
      problem("cache", "you can't write in " + printable(folder->native()), kRemedy);
    } else if (size < kSmallestCache) {
      problem("cache", "only " + text, kRemedy);
    } else if (size > free) {
      note("cache", fmt::format("{}, which has only {} free", text, format_size(free)),
           "give it a smaller size, or free some space");
    } else if (!kind || !outlasts_reboot(*folder)) {
      note("cache",
           text + (kind ? ", which takes the job's memory and does not outlast a reboot" : ", which is slow"),
           kRemedy);
    } else if (size < kSmallCache) {
      note("cache", "only " + text + "; larger checkpoints spill to the backing store", kRemedy);
    } else {
      fine("cache", text);
    }
    return *folder;
  }

  void check_mounting(const filesystem::path& cache) {
    auto opened = open_device();
    if (!opened) return problem("fuse", opened.error());
    const TrialFolder folder("/tmp");
    const DeviceOptions options{"doctor", MountRules().largest_request()};
    SupervisorLink none;
    const auto view = NamespaceMount::create(folder.path(), options, none);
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

  void check_passthrough(const UniqueFd& device, const filesystem::path& cache) {
    const UniqueFd probe(::open(cache.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    const std::string cause = passthrough::try_out(device.get(), probe.get());
    if (cause.empty()) return fine("passthrough", "the kernel reads large cached files by itself");
    note("passthrough",
         fmt::format("off, since {}; large cached files are read through the daemon, a little more slowly",
                     cause),
         cause.contains("CAP_SYS_ADMIN")
             ? "`run --bypass` comes close; or an admin can give it to jobs with Cistern's Slurm prolog"
         : cause.contains("libfuse")
             ? "`run --bypass` comes close; or the conda-forge toolchain has a newer libfuse"
         : cause.contains("Linux") ? "`run --bypass` comes close, and needs no newer kernel"
                                   : "name a folder on a plain local file system with --scratch or --cache");
  }

  void check_limits() {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    const std::string files = fmt::format("the daemon may open {} files", limit.rlim_max);
    limit.rlim_max >= kEnoughFiles
        ? fine("open files", files)
        : note("open files", files + ", and needs some for each peer and each open file",
               fmt::format("ask an admin to raise `ulimit -Hn` to {} or more", kEnoughFiles));
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    const std::string locked = limit.rlim_max == RLIM_INFINITY ? "unlimited" : format_size(limit.rlim_max);
    const size_t ports =
        ucx::allowed_ports(ucx::find_rdma_ports(), ucx::SiteChoice::from_environment()).size();
    const auto enough =
        ucx::check_locked_memory(std::max<size_t>(1, ports), BufferPool(Tuning().buffers()), 1);
    if (enough) return fine("locked memory", locked);
    if (ports == 0) return fine("locked memory", locked + "; only RDMA needs more");
    findings_.add("locked memory", Finding::NOTE,
                  Error{ENOMEM, "too little for RDMA: " + enough.error().text()});
  }

  FindingList& findings_;
};

}  // namespace

void check_node(const MountOptions& options, FindingList& findings) { NodeCheck(findings).run(options); }

}  // namespace cistern::daemon
