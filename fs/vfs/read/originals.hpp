#pragma once

#include "fs/backing/lookup/locator.hpp"
#include "fs/cache/index/chunk_index.hpp"
#include "fs/vfs/inode/inode_table.hpp"

namespace cistern::fs {

// The files on the backing store that programs have open here. A descriptor on the bare store outlasts new
// times, appends, a rename and a replacement; so those that are not wholly cached are kept open there too,
// and are read as they are once the store no longer has the version that was opened.
class Originals {
 public:
  Originals(Loop& loop, InodeTable& inodes, Locator& locator, ChunkIndex& index, Kernel& kernel,
            BufferPool& buffers, BlockingPool& pool);

  Task<> run();

  // For the first handle and the last. From any thread, with the inode's lock held.
  void note_open(const InodePtr& inode, const Entry& file);
  void note_close(const Inode& inode);
  // A read that fetches may well bring all of the file.
  void note_read(const Inode& inode);

  // Waits briefly if the file is just being opened on the store.
  Task<> await_opening(const Inode& inode);
  // The drain is about to take these away, which some stores can't while they are open.
  void let_go(const std::set<uint64_t>& files);

  // ESTALE if the file has gone, or has been rewritten.
  Async<Bytes> read(const Inode& inode, uint64_t offset, uint64_t length);

 private:
  struct Original {
    std::optional<BackingFile> file;
    uint64_t identity = 0;
    // It is kept only with one.
    DescriptorSlot slot;
    Semaphore comparing;
    // The modification time at which all that is cached was last compared with it, and what came of that.
    std::optional<FileTime> compared;
    Result<> likeness;
  };
  using OriginalPtr = std::shared_ptr<Original>;
  struct Watched {
    InodePtr inode;
    // Of the next look; or, while one is under way, how long readers wait for it.
    Instant due;
    bool is_busy = false;
    bool is_read = false;
    OriginalPtr original;
  };

  struct Watch;

  void look_at(const Locked<Watch>& watch, Watched& watched);
  Task<> look(InodePtr inode);
  Async<> open_if_uncached(InodePtr inode);
  Async<> follow_appends(InodePtr inode);
  Async<OriginalPtr> find(const AncestorChain& chain, Entry& found);
  // Returns the file as it is after `work`.
  Async<Entry> visit(const Inode& inode, Locator::Work work);
  Async<> compare_cached(Original& original, const Entry& opened, FileTime modified);
  OriginalPtr kept_for(const Inode& inode, uint64_t identity);
  void keep_for(const Inode& inode, OriginalPtr original);

  Loop& loop_;
  InodeTable& inodes_;
  Locator& locator_;
  ChunkIndex& index_;
  Kernel& kernel_;
  BufferPool& buffers_;
  BlockingPool& pool_;
  AsyncCondVar looked_;
  AsyncCondVar watching_;
  struct Watch {
    // A loader may open a huge file for every sample.
    Allowance prompt_looks;
    std::unordered_map<FuseIno, Watched> watched;
    size_t looking = 0;
    // Whether a file has been opened since the last round.
    bool has_new = false;
  };
  Synchronized<Watch> watch_;
};

}  // namespace cistern::fs
