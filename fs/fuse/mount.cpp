#include "fs/fuse/mount.hpp"

#include <poll.h>
#include <spdlog/spdlog.h>

#include <shared_mutex>

#include "fs/fuse/dispatcher.hpp"
#include "fs/fuse/ops/operations.hpp"
#include "fs/fuse/session/notifier.hpp"
#include "fs/fuse/session/passthrough.hpp"
#include "fs/fuse/session/request_threads.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

// A splice needs a pipe that holds the request and a page more, and 1 MiB is the limit without privilege.
constexpr unsigned kLargestRequest = 512 << 10U;
constexpr unsigned kLargestRequestOfOldKernels = 128 << 10U;

thread_local std::string last_libfuse_message;

void log_libfuse(fuse_log_level /*level*/, const char* format, va_list arguments) {
  std::array<char, 512> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  last_libfuse_message.assign(text.data(), std::strcspn(text.data(), "\n"));
  spdlog::warn("{}", last_libfuse_message);
}

class FuseMount final : public Mount {
 public:
  FuseMount(Loop& loop, Ledger& ledger, MountSite& site, const UniqueFd& notifier, MountRules rules)
      : loop_(loop), ledger_(ledger), site_(site), notifier_socket_(notifier), rules_(rules) {}
  ~FuseMount() override { close(); }

  Result<> start(const Vfs& vfs, int probe, bool is_job_read_only, std::function<void()> ended) override {
    adapter_ = std::make_unique<Adapter>(
        vfs, AsyncReplies(loop_, ledger_, deferred_),
        [this](fuse_conn_info& connection) { negotiate(connection); }, ledger_, rules_.no_flush);
    TRY(mount());
    ConnectionNote connection;
    ledger_.take<ConnectionNote>([&](ConnectionNote known, Ledger::Note note) {
      connection = std::move(known);
      connection_note_ = std::move(note);
    });
    const bool is_new = connection.greeting().empty();
    if (is_new) connection.set_greeting(read_request());
    // A successor's answer goes nowhere, but libfuse must have seen the question.
    if (!connection.greeting().empty()) Request{connection.greeting()}.process(session_);

    if (connection.greeting().empty() || ::fuse_session_exited(session_) != 0)
      return fail(EIO, "the kernel's FUSE refused: {}", last_libfuse_message);
    UniqueFd clone = site_.clone(device());
    std::unique_lock lock(session_mutex_);
    notifier_.emplace(notifier_socket_, std::move(clone));
    lock.unlock();
    if (no_passthrough_because_.empty())
      no_passthrough_because_ = passthrough::refusal(::fuse_session_fd(session_), probe);
    if (is_new) {
      // Passthrough is set up at the `open`, and other users' processes can't be looked into.
      connection.set_sees_opens(!is_job_read_only || !rules_.no_open || !offers_no_open_ ||
                                has_passthrough() || rules_.allow_other);
      connection.set_salt(random_number());
      connection_note_ = ledger_.add(connection);
    }
    adapter_->sees_opens = connection.sees_opens();
    adapter_->salt = connection.salt();
    if (!adapter_->sees_opens) vfs.inodes.note_opens_unseen();
    dispatcher_.emplace(loop_, ledger_, adapter_->vfs, session_);
    dispatcher_->repeat_unanswered();
    threads_ = std::make_unique<RequestThreads>(
        session_, loop_, ledger_, releases_, deferred_,
        [this](const Request& request) { dispatcher_->dispatch(request); },
        [this, ended = std::move(ended)] { loop_.post(ended); });
    return {};
  }

  Result<> unmount(bool detach) override {
    TRY(site_.detach(detach));
    attached_ = false;
    return {};
  }

  Task<> stop() override {
    // Else one of those threads might wait for itself.
    co_await loop_.stop_lending();
    threads_.reset();
    if (dispatcher_) co_await dispatcher_->finish();
    if (adapter_) co_await adapter_->deferred.finish();
    // libfuse frees a thread's pipe only if the thread ends before the session.
    if (adapter_) adapter_->vfs.replies.join();
    close();
  }

  [[nodiscard]] std::string read_path() const override {
    if (has_passthrough()) return "the kernel reads large cached files by itself";
    return fmt::format("{}; reads use {} and the page cache{}", no_passthrough_because_,
                       splices_ ? "splice" : "copies",
                       adapter_ && !adapter_->sees_opens ? ", and the kernel opens files by itself" : "");
  }

  [[nodiscard]] int device() const override { return ::fuse_session_fd(session_); }
  // On older kernels, asking whether a request has been answered would answer it, or interrupt it.
  [[nodiscard]] bool can_be_resumed() const override {
    constexpr unsigned kProtocolOfLinux51 = 29;
    return protocol_ >= kProtocolOfLinux51;
  }
  Ledger& ledger() override { return ledger_; }

  bool forget_attributes(FuseIno ino) override {
    const std::shared_lock lock(session_mutex_);
    return session_ == nullptr || ::fuse_lowlevel_notify_inval_inode(session_, raw(ino), -1, 0) != -ENOENT;
  }

  [[nodiscard]] bool forgets_answers_in_flight() const override {
    constexpr unsigned kProtocolOfLinux510 = 32;
    return protocol_ >= kProtocolOfLinux510;
  }

  void forget_pages(FuseIno ino, uint64_t offset, uint64_t length) override {
    const std::shared_lock lock(session_mutex_);
    if (notifier_) notifier_->forget_pages(raw(ino), offset, length);
  }

  void catch_up() override {
    const std::shared_lock lock(session_mutex_);
    if (session_ != nullptr) releases_.catch_up(::fuse_session_fd(session_));
    if (session_ != nullptr) adapter_->vfs.implicit_handles.release_closed();
  }

  void forget_name(FuseIno directory, const std::string& name) override {
    const std::shared_lock lock(session_mutex_);
    if (notifier_) notifier_->forget_name(raw(directory), name);
  }

  [[nodiscard]] bool has_passthrough() const override { return no_passthrough_because_.empty(); }
  [[nodiscard]] bool has_coherent_direct_io() const override { return coherent_direct_io_; }

  std::optional<int> begin_passthrough(int fd) override {
    return passthrough::begin(::fuse_session_fd(session_), fd);
  }

  void end_passthrough(int id) override {
    if (session_ != nullptr) passthrough::end(::fuse_session_fd(session_), id);
  }

 private:
  Result<> mount() {
    fuse_lowlevel_ops operations{};
    operations.init = [](void* adapter, fuse_conn_info* connection) {
      static_cast<Adapter*>(adapter)->negotiate(*connection);
    };
    add_name_operations(operations);
    add_directory_operations(operations);
    add_attribute_operations(operations);
    add_file_operations(operations);
    add_lock_operations(operations);
    std::string options = fmt::format("-omax_read={}", rules_.largest_request());
    std::string program = "cisternd";
    std::array<char*, 2> words{program.data(), options.data()};
    fuse_args arguments = FUSE_ARGS_INIT(words.size(), words.data());
    ::fuse_set_log_func(log_libfuse);
    session_ = ::fuse_session_new(&arguments, &operations, sizeof operations, adapter_.get());
    ::fuse_opt_free_args(&arguments);
    if (session_ == nullptr) return fail(EIO, "libfuse refused: {}", last_libfuse_message);
    LET(UniqueFd device, site_.attach());
    attached_ = true;
    if (libfuse::take_device(session_, device.release())) return {};
    return fail(EIO, "libfuse refused: {}", last_libfuse_message);
  }

  void negotiate(fuse_conn_info& connection) {
    protocol_ = connection.proto_minor;
    connection.max_read = connection.max_write = rules_.largest_request();
    // Read-ahead that waits for a slow store must leave room for RELEASE.
    connection.max_background = connection.congestion_threshold = 1024;
    splices_ = libfuse::want(connection, FUSE_CAP_SPLICE_WRITE);
    offers_no_open_ = libfuse::want(connection, FUSE_CAP_NO_OPEN_SUPPORT);
    libfuse::want(connection, FUSE_CAP_ATOMIC_O_TRUNC);
    libfuse::want(connection, FUSE_CAP_PARALLEL_DIROPS);
    if (rules_.symlink_cache) libfuse::want(connection, FUSE_CAP_CACHE_SYMLINKS);
    // A default ACL takes the place of the umask.
    libfuse::want(connection, FUSE_CAP_DONT_MASK);
    // Only then does the kernel check permissions, and it must not go by the mode alone.
    if (rules_.allow_other) libfuse::want(connection, FUSE_CAP_POSIX_ACL);
    libfuse::refuse(connection, FUSE_CAP_SPLICE_READ | FUSE_CAP_READDIRPLUS_AUTO | FUSE_CAP_HANDLE_KILLPRIV);
    // It would ask for the attributes before every read of a file that the job has made.
    libfuse::refuse(connection, FUSE_CAP_AUTO_INVAL_DATA);
    coherent_direct_io_ = rules_.direct_mmap && libfuse::kDirectIoAllowsMapping != 0 &&
                          libfuse::want(connection, libfuse::kDirectIoAllowsMapping);
    if (!rules_.passthrough) {
      no_passthrough_because_ = "--no-passthrough or --without was given";
    } else if (libfuse::kPassthrough == 0 || !libfuse::want(connection, libfuse::kPassthrough)) {
      no_passthrough_because_ = passthrough::lack();
    }
  }

  void close() {
    threads_.reset();
    if (session_ == nullptr) return;
    // An invalidation may be waiting for a call that holds its directory and that nobody will read any more.
    std::unique_lock lock(session_mutex_, std::defer_lock);
    while (!lock.try_lock()) refuse_a_request();
    notifier_.reset();
    pollfd connection{::fuse_session_fd(session_), 0, 0};
    const bool connected = attached_ && ::poll(&connection, 1, 0) == 0;
    ::fuse_session_destroy(std::exchange(session_, nullptr));
    if (connected) std::ignore = unmount(true);
  }

  // Empty if there is none.
  [[nodiscard]] std::string read_request() const {
    std::string bytes(Ledger::kBufferSize, '\0');
    bytes.resize(std::max<ssize_t>(0, ::read(device(), bytes.data(), bytes.size())));
    return bytes;
  }

  void refuse_a_request() {
    if (const std::string bytes = read_request(); !bytes.empty()) Request{bytes}.refuse(device(), ENOTCONN);
  }

  Loop& loop_;
  Ledger& ledger_;
  MountSite& site_;
  const UniqueFd& notifier_socket_;
  std::atomic<size_t> deferred_ = 0;
  MountRules rules_;
  std::atomic<bool> attached_ = false;

  std::string no_passthrough_because_;

  unsigned protocol_ = 0;
  bool splices_ = false;
  bool offers_no_open_ = false;
  bool coherent_direct_io_ = false;
  std::unique_ptr<Adapter> adapter_;
  std::shared_mutex session_mutex_;
  fuse_session* session_ = nullptr;
  std::optional<Notifier> notifier_;
  Releases releases_;
  Ledger::Note connection_note_;
  std::optional<Dispatcher> dispatcher_;
  std::unique_ptr<RequestThreads> threads_;
};

}  // namespace

unsigned MountRules::largest_request() const {
  return large_requests ? kLargestRequest : kLargestRequestOfOldKernels;
}

std::unique_ptr<Mount> Mount::create(Loop& loop, Ledger& ledger, MountSite& site, const UniqueFd& notifier,
                                     MountRules rules) {
  return std::make_unique<FuseMount>(loop, ledger, site, notifier, rules);
}

}  // namespace cistern::fs
