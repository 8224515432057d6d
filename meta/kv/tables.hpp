#pragma once

// The first letters of all keys in RocksDB. They are stored: see docs/formats.md.
#include "meta/layer.hpp"

namespace cistern::meta::table {

// The journal.
constexpr char kLastSeq = 'S';
constexpr char kSyncedSeq = 'Y';
constexpr char kVisibleSeq = 'V';
constexpr char kRecord = 'R';
constexpr char kName = 'N';
constexpr char kObject = 'O';
constexpr char kPublished = 'L';
constexpr char kLink = 'K';
constexpr char kUnlinkedName = 'G';
constexpr char kCopied = 'C';
constexpr char kEpoch = 'M';
constexpr char kReplies = 'Q';

// The drain's, in the same database.
constexpr char kBurst = 'B';
constexpr char kStep = 'T';
constexpr char kPosition = 'P';
// An upload's place, and once it is complete its fingerprint. Its id is its file's.
constexpr char kUpload = 'U';
// A directory of a scaffold. It has a row in kPublished too.
constexpr char kScaffold = 'A';
// A directory that is to be searched for stale uploads, by its id or by its path.
constexpr char kSuspect = 'D';
constexpr char kSuspectPath = 'F';

// A shard's.
constexpr char kEntry = 'E';
constexpr char kLinkedFile = 'H';

}  // namespace cistern::meta::table
