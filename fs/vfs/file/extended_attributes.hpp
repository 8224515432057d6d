#pragma once

#include "fs/backing/lookup/locator.hpp"
#include "fs/vfs/file/attributes.hpp"

namespace cistern::fs {

// User attributes and POSIX ACLs, if the backing store keeps them. Those of its files are read on first use.
class ExtendedAttributes {
 public:
  ExtendedAttributes(InodeTable& inodes, Revalidator& revalidator, Attributes& attributes, Locator& locator,
                     Kernel& kernel, const User& user, const Settings& settings);

  // From any thread: the error for reading a name that no file has.
  [[nodiscard]] Result<> check_name(std::string_view name) const;
  Async<std::string> get(InodePtr inode, std::string name);
  // Each name ends with a zero byte.
  Async<std::string> list(InodePtr inode);
  // Without a value, removes it. `flags` are those of setxattr.
  Async<> set(InodePtr inode, std::string name, std::optional<std::string> value, int flags);

 private:
  Async<Entry> load(InodePtr inode, bool from_store);

  InodeTable& inodes_;
  Revalidator& revalidator_;
  Attributes& attributes_;
  Locator& locator_;
  Kernel& kernel_;
  const User& user_;
  const Settings& settings_;
};

}  // namespace cistern::fs
