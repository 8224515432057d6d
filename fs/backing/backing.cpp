#include "fs/backing/backing.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "meta/cluster/cluster.hpp"
#include "meta/model/xattrs.hpp"

namespace cistern::fs {
namespace {

// Found out without writing anything.
Traits traits_of(const BackingHandle& root, const struct stat& status) {
  const auto knows = [&](std::string_view key) {
    return !failed_with(root.get_xattr({}, std::string(key)), EOPNOTSUPP);
  };
  const auto mounted = root.space();
  return {
      .whole_seconds = status.st_ctim.tv_nsec == 0,
      .user_xattrs = knows("user.cistern"),
      .acls = knows(kAccessAcl),
      .read_only = mounted && (mounted->f_flag & ST_RDONLY) != 0,
      .nfs4_acls = std::ranges::any_of(
          kNfs4Acls, [&](std::string_view key) { return root.get_xattr({}, std::string(key)).has_value(); }),
      .birth_times = root.has_birth_time()};
}

}  // namespace

bool is_transient(const Error& error) {
  constexpr std::array kTransient{ENOSPC, EDQUOT, EIO,    ESTALE,   ETIMEDOUT,    EINTR,     EAGAIN,
                                  EBUSY,  ENOMEM, EMFILE, ENOTCONN, EHOSTUNREACH, ESHUTDOWN, ENFILE};
  return error.kind == ErrorKind::kWrongNode || std::ranges::find(kTransient, error.code) != kTransient.end();
}

Result<Backing> Backing::open(const std::filesystem::path& path) {
  LET(auto root, open_handle(path, O_RDONLY | O_DIRECTORY));
  struct stat status{};
  if (::stat((path / ".").c_str(), &status) != 0) return fail(errno);
  const Traits traits = traits_of(*root, status);
  return Backing(BackingFile(std::move(root), nullptr), status.st_ino, traits);
}

Backing Backing::fenced(std::function<bool()> permitted) const {
  const auto fence = std::make_shared<const std::function<bool()>>(std::move(permitted));
  return {BackingFile(root_.handle_, fence), inode_number_, traits_};
}

Result<BackingFile> Backing::directory(std::span<const std::string> path, bool afresh) const {
  const auto descend = [&](const BackingFile& parent, const std::string& name) {
    if (afresh) parent.refresh();
    return parent.open_existing(name, O_PATH | O_DIRECTORY);
  };
  auto reached = descend(root_, path.empty() ? "." : path.front());
  for (size_t depth = 1; reached && depth < path.size(); ++depth) reached = descend(*reached, path[depth]);
  if (reached && afresh) reached->refresh();
  return reached;
}

void Backing::set_identity_rule(IdentityRule rule) const { root_.handle_->set_identity_rule(rule); }

std::set<uint64_t> Backing::identities_of(const std::filesystem::path& path) const {
  std::set<uint64_t> identities;
  const auto opened = open_handle(path, O_PATH);
  if (!opened || (*opened)->device() != root_.handle_->device()) return identities;
  for (const bool birth_times : {true, false}) {
    (*opened)->set_identity_rule({.birth_times = birth_times});
    if (const auto found = (*opened)->stat({}, false)) identities.insert(found->base().identity());
  }
  return identities;
}

Result<struct statvfs> Backing::space() const { return root_.handle_->space(); }

}  // namespace cistern::fs
