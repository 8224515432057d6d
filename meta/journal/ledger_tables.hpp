#pragma once

// The first letters of the ledger's keys.
namespace cistern::table {

constexpr char kLastSeq = 'S';
constexpr char kSyncedSeq = 'Y';
constexpr char kRecord = 'R';
constexpr char kName = 'N';
constexpr char kObject = 'O';
constexpr char kLanded = 'L';
constexpr char kLink = 'K';
constexpr char kGrave = 'G';
constexpr char kCopied = 'C';
constexpr char kEpoch = 'M';

}  // namespace cistern::table
