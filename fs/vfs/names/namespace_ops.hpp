#pragma once

#include "fs/vfs/coherence/mutation_client.hpp"
#include "fs/vfs/coherence/revalidator.hpp"
#include "fs/vfs/write/committer.hpp"

namespace cistern::fs {

// What a program asks to be made.
struct NewObject {
  mode_t mode = 0;
  mode_t umask = 0;
  uid_t uid = 0;
  gid_t gid = 0;
  dev_t device = 0;
  std::string target;
  // A file that is opened at once.
  bool opened = false;
  // It gives the id, so a request that is repeated finds its own work.
  CallId call{};
  // An earlier daemon has made it, and another node may have moved it since.
  bool is_made = false;
};

// The names in directories. Used on the loop.
class NamespaceOps {
 public:
  NamespaceOps(Cluster& cluster, InodeTable& inodes, DirectoryClient& names, Revalidator& revalidator,
               MutationClient& changes, Committer& committer, const User& user, const Settings& settings);

  Async<Entry> find(InodePtr directory, std::string name);
  // From any thread. See DirectoryClient.
  bool try_find(const Inode& directory, const std::string& name,
                const DirectoryClient::TakeEntry& take) const;
  Async<std::vector<Entry>> list_after(InodePtr directory, std::string name, size_t limit);
  // The kernel has been given all of the directory's entries since `began`.
  void note_listed(Inode& directory, Instant began);
  // From any thread. Null unless the kernel has just been given them, and they still hold.
  [[nodiscard]] std::shared_ptr<const Listing> recent_listing(const Inode& directory) const;
  Async<Entry> make(InodePtr directory, std::string name, NewObject object);
  Async<Entry> link(InodePtr inode, InodePtr directory, std::string name);
  Async<> remove(InodePtr directory, std::string name, bool is_directory, CallId call = {});
  Async<> rename(InodePtr directory, std::string name, InodePtr new_directory, std::string new_name,
                 bool no_replace, CallId call = {});

 private:
  Async<AncestorChain> enter(InodePtr directory, unsigned rights);
  Async<Entry> add(InodePtr directory, std::string name, NewObject object);
  Async<AncestorChain> enter_to_add(InodePtr directory, const std::string& name);
  Async<std::optional<Entry>> find_in(const AncestorChain& directory, const std::string& name);
  Async<> check_removable(const AncestorChain& directory, const Entry& entry, bool as_directory);
  Async<> journal_writes(const Entry& file);
  void note_lost_name(const Entry& loser);

  Cluster& cluster_;
  InodeTable& inodes_;
  DirectoryClient& names_;
  Revalidator& revalidator_;
  MutationClient& changes_;
  Committer& committer_;
  const User& user_;
  const Settings& settings_;
};

}  // namespace cistern::fs
