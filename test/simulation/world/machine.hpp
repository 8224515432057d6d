#pragma once

#include "daemon/lifecycle/job_session.hpp"
#include "fs/vfs/inode/no_kernel.hpp"
#include "test/simulation/fakes/memory_store.hpp"
#include "test/simulation/fakes/network.hpp"

namespace cistern::simulation {

struct World;

// One node of the cluster: its cache, and the daemon that runs there now, if any.
class Machine final : public MemoryStore::Client {
 public:
  Machine(World& world, uint32_t rank);
  ~Machine() override;

  // Does what is due, restarting the daemon too. Returns when more will be.
  Instant run();

  // The daemon ends at once, even in the middle of its calls on the store, and is started again after
  // `pause`.
  enum class End { kKilled, kPowerCut, kWiped };
  void end(End how, Duration pause);
  void end_after_changes(uint64_t changes) { changes_left_ = changes; }
  void stop_for(Duration pause) { stopped_until_ = Clock::now() + pause; }

  void cancel_faults();

  // Runs `work` in the daemon. ECONNABORTED if that ends first.
  Async<> perform(std::function<Async<>(Node&)> work);
  // Drains and leaves the job, as `cistern unmount` does.
  Task<Outcome> leave(Duration pause);
  Task<Outcome> drain(JobSession::Scope scope);

  [[nodiscard]] bool is_up() const { return daemon_ && daemon_->joined && !ending_; }
  // A node that leaves has unmounted.
  [[nodiscard]] bool is_mounted() const { return is_up() && !leaving_; }
  // It is a member with a lease, and is not stopped.
  [[nodiscard]] bool is_well() const {
    return is_up() && node().cluster.has_lease() && Clock::now() >= stopped_until_;
  }
  [[nodiscard]] bool is_woken() const {
    return ending_ || (daemon_ && due_ == Instant() && Clock::now() >= stopped_until_);
  }
  [[nodiscard]] Node& node() const { return *daemon_->node; }

  [[nodiscard]] const std::filesystem::path& cache() const { return cache_; }

  [[nodiscard]] bool has_quota() const override { return true; }
  Result<> before(MemoryStore::Effect effect) override;
  Result<> after(std::string_view call, const std::string& name) override;

  const uint32_t rank;
  // The real time for which its daemons have run.
  Duration busy{};

 private:
  struct Daemon {
    NodeEnvironment environment;
    BufferPool buffers{1};
    Loop loop;
    NoKernel kernel;
    std::unique_ptr<Node> node;
    std::optional<JobSession> session;
    bool joined = false;
  };

  Result<> start();
  void bury();

  World& world_;
  MountOptions options_;
  std::filesystem::path cache_;
  std::unique_ptr<Daemon> daemon_;
  std::optional<End> ending_;
  uint64_t boot_ = 1;

  uint64_t lives_ = 0;
  bool leaving_ = false;
  uint64_t changes_left_ = 0;
  Instant restart_at_;
  Instant stopped_until_;
  Instant due_;
  const bool never_ = false;
};

}  // namespace cistern::simulation
