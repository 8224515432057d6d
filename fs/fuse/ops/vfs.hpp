#pragma once

#include "fs/vfs/file/extended_attributes.hpp"
#include "fs/vfs/file/handle_table.hpp"
#include "fs/vfs/file/implicit_handles.hpp"
#include "fs/vfs/file/sparse_ops.hpp"
#include "fs/vfs/names/link_watch.hpp"
#include "fs/vfs/names/namespace_ops.hpp"
#include "fs/vfs/resume/resumer.hpp"
#include "fs/vfs/write/syncer.hpp"

namespace cistern::fs {

// What the kernel's requests are translated into.
struct Vfs {
  const Settings& settings;
  InodeTable& inodes;
  NamespaceOps& tree;
  LinkWatch& links;
  Attributes& attributes;
  ExtendedAttributes& xattrs;
  HandleTable& files;
  ImplicitHandles& implicit_handles;
  Reader& reader;
  WholeFiles& whole_files;
  Writer& writer;
  Committer& committer;
  Syncer& syncer;
  SparseOps& holes;
  Locks& locks;
  Locator& locator;
  Resumer& resumer;
  // The only pool whose threads may splice, since they end before the session.
  BlockingPool& replies;
  // For requests that had to wait for the resumer.
  BlockingPool& late_requests;
  // A write may wait for a page that a read has locked, so the two share no threads.
  BlockingPool& late_writes;
};

}  // namespace cistern::fs
