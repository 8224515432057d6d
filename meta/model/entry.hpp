#pragma once

#include <sys/stat.h>

#include "meta/cluster/placement.hpp"
#include "meta/model/journal.pb.h"

namespace cistern::meta {

// Names an object for the life of the job, through renames and drains. It is the object's st_ino.
enum class FileId : uint64_t {};
enum class BlobId : uint64_t {};

// A record's position in the journal, from 1.
using Seq = uint64_t;

// The root's entry is kept in a directory of its own, so that it needs no special handling.
constexpr FileId kAboveRoot{0};
constexpr FileId kRoot{1};

constexpr uint64_t kMadeByJobBit = uint64_t{1} << 62U;

inline bool made_by_job(FileId id) { return (raw(id) & kMadeByJobBit) != 0; }
inline FileId backing_id(uint64_t hash) { return FileId{hash % (kMadeByJobBit - 2) + 2}; }
// Not from the inode number, which is reused, and which changes when a directory is copied.
inline FileId listed_id(FileId directory, mode_t mode, std::string_view name) {
  return backing_id(stable_hash({raw(directory), mode & S_IFMT}, name));
}
inline FileId job_id(uint64_t random) { return FileId{random % kMadeByJobBit | kMadeByJobBit}; }

inline FileId id_of(const Entry& entry) { return FileId{entry.id()}; }
inline FileId parent_of(const Entry& entry) { return FileId{entry.parent()}; }
inline bool is_directory(const Entry& entry) { return S_ISDIR(entry.mode()); }
inline bool is_file(const Entry& entry) { return S_ISREG(entry.mode()); }

inline bool same_type(const Entry& one, const Entry& other) {
  return ((one.mode() ^ other.mode()) & S_IFMT) == 0;
}

// The object that a record's entry is a name of.
inline FileId file_of(const Entry& entry) { return FileId{entry.file() != 0 ? entry.file() : entry.id()}; }

// Whether a new version must be written in place, because the file may have other names on the backing store.
inline bool shares_content(const Entry& entry) {
  return entry.linked() && (entry.links() > 1 || !made_by_job(file_of(entry)));
}

// A file that was renamed over another before it had a version leaves that one standing in for it.
inline bool is_stand_in(const Entry& published) {
  return made_by_job(id_of(published)) && published.content_seq() == 0;
}

inline bool same_version(const Fingerprint& one, const Fingerprint& other) {
  return one.identity() == other.identity() && one.size() == other.size() && one.mtime() == other.mtime();
}

inline bool is_newer(const Entry& entry, const Entry& than) {
  return std::pair(entry.seq(), entry.checked()) > std::pair(than.seq(), than.checked());
}

// Whether `found` on the backing store is what a drained `entry` would look like. The drain alters the size
// of a symbolic link into the mount.
inline bool looks_like(const Entry& found, const Entry& entry) {
  return found.mode() == entry.mode() && found.uid() == entry.uid() && found.gid() == entry.gid() &&
         found.mtime() == entry.mtime() &&
         (!is_file(found) ||
          (found.content().size() == entry.content().size() && found.links() == entry.links()));
}

// With several nodes, kernels keep only what was on the backing store, so that creating a file invalidates
// nothing in any of them. A directory's attributes change with every name in it.
inline bool kernels_keep_name(const Entry& entry) { return !made_by_job(id_of(entry)); }
inline bool kernels_keep_attributes(const Entry& entry) {
  return kernels_keep_name(entry) && entry.writers().empty() && (entry.seq() == 0 || !is_directory(entry));
}

// A name in a directory.
using DentryKey = std::pair<FileId, std::string>;

inline DentryKey dentry_of(const Entry& entry) { return {parent_of(entry), entry.name()}; }

inline void move_to(Entry& entry, const DentryKey& place) {
  entry.set_parent(raw(place.first));
  entry.set_name(place.second);
}

}  // namespace cistern::meta
