#include "fs/backing/backing.hpp"

#include <fcntl.h>
#include <sys/xattr.h>

#include <array>

#include "meta/journal/xattrs.hpp"
#include "transport/secret.hpp"

namespace cistern {
namespace {

constexpr std::string_view kHiddenPrefix = ".cistern-";
constexpr size_t kHiddenDigits = 16;

// Found out without writing anything.
Traits traits_of(const Descriptor& root, const struct stat& status) {
  const auto knows = [&](const char* name) {
    return ::fgetxattr(root.get(), name, nullptr, 0) >= 0 || errno != EOPNOTSUPP;
  };
  struct statvfs mounted{};
  return {.whole_seconds = status.st_ctim.tv_nsec == 0,
          .user_xattrs = knows("user.cistern"),
          .acls = knows(std::string(kAccessAcl).c_str()),
          .read_only = ::fstatvfs(root.get(), &mounted) == 0 && (mounted.f_flag & ST_RDONLY) != 0};
}

}  // namespace

std::string hidden_name() { return fmt::format("{}{:0{}x}", kHiddenPrefix, random_number(), kHiddenDigits); }

bool is_hidden(std::string_view name) {
  return name.starts_with(kHiddenPrefix) && name.size() == kHiddenPrefix.size() + kHiddenDigits &&
         name.find_first_not_of("0123456789abcdef", kHiddenPrefix.size()) == std::string::npos;
}

bool is_reserved(const Place& place) {
  return (place.first == kRoot && place.second == ".cistern") || is_hidden(place.second);
}

bool is_transient(const Error& error) {
  constexpr std::array kTransient{ENOSPC, EDQUOT, EIO,    ESTALE,   ETIMEDOUT,    EINTR,     EAGAIN,
                                  EBUSY,  ENOMEM, EMFILE, ENOTCONN, EHOSTUNREACH, ESHUTDOWN, ENFILE};
  return std::ranges::find(kTransient, error.code) != kTransient.end();
}

Result<Backing> Backing::open(const std::filesystem::path& path) {
  Descriptor root(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (!root || ::fstatat(root.get(), ".", &status, 0) != 0) return fail(errno);
  const Traits traits = traits_of(root, status);
  return Backing(BackingFile(std::move(root)), status.st_ino, traits);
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

std::optional<uint64_t> Backing::identity_of(const std::filesystem::path& path) const {
  Descriptor opened(::open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat other{};
  struct stat own{};
  if (!opened || ::fstat(opened.get(), &other) != 0 || ::fstat(root_.descriptor_.get(), &own) != 0 ||
      own.st_dev != other.st_dev) {
    return std::nullopt;
  }
  const auto found = BackingFile(std::move(opened)).stat();
  return found ? std::optional(found->base().identity()) : std::nullopt;
}

Result<struct statvfs> Backing::space() const {
  struct statvfs status{};
  if (::fstatvfs(root_.descriptor_.get(), &status) != 0) return fail(errno);
  return status;
}

}  // namespace cistern
