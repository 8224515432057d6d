#pragma once

#include <array>

#include "daemon/layer.hpp"
#include "fs/ledger/ledger.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::daemon {

// What must stay open from one daemon to the next. With the last, the mount can be resumed.
enum class Held : uint8_t {
  kClaim,
  kListener,
  kMountNamespace,
  kUserNamespace,
  kBypassMemory,
  kRegistration,
  kDeviceClone,
  kDevice
};
using HeldDescriptors = std::array<UniqueFd, std::to_underlying(Held::kDevice) + 1>;

// A daemon's end of the socket to its supervisor.
class SupervisorLink {
 public:
  // Bytes that are no `Held`.
  static constexpr uint8_t kKeepOpen = UINT8_MAX - 1;
  static constexpr uint8_t kLetGo = UINT8_MAX;

  // For a process that has none.
  SupervisorLink() = default;
  SupervisorLink(UniqueFd socket, UniqueFd notifier, HeldDescriptors inherited, pid_t supervisor,
                 std::string last_death)
      : socket_(std::move(socket)),
        notifier_(std::move(notifier)),
        inherited_(std::move(inherited)),
        supervisor_(supervisor),
        last_death_(std::move(last_death)) {}

  // A change of user undoes it.
  void die_with_supervisor() const;
  // How the last daemon has ended; empty for the first.
  [[nodiscard]] const std::string& last_death() const { return last_death_; }
  // The socket to the notifier process.
  [[nodiscard]] const UniqueFd& notifier() const { return notifier_; }
  UniqueFd inherit(Held which) { return std::move(inherited_.at(std::to_underlying(which))); }

  void hand_over(Held which, int descriptor) const;
  // The mount is ending, and no daemon is to follow this one.
  void let_go() const;
  // Until the supervisor has ended too, for whoever waits for that.
  void keep_open(const UniqueFd& socket) const;

 private:
  UniqueFd socket_;
  UniqueFd notifier_;
  HeldDescriptors inherited_;
  pid_t supervisor_ = 0;
  std::string last_death_;
};

}  // namespace cistern::daemon
