#pragma once

#include "fs/backing/backing_file.hpp"

// What a job builds or takes apart out of sight has a name that says which job that is.
namespace cistern::fs {

std::string hidden_name(uint64_t job, uint64_t number);
// For the only copy of some data, which a recovery may need after the next job has begun.
std::string lasting_hidden_name(uint64_t job, uint64_t number);
bool is_hidden(std::string_view name);
bool is_hidden_by(const std::string& name, uint64_t job);
bool is_lasting_hidden_by(const std::string& name, uint64_t job);

// Names that the mount neither shows nor lets anyone make.
bool is_reserved(const DentryKey& place);

// A job renews the hidden files that it keeps for long well within this.
constexpr Duration kLeftoverAge = 7 * 24h;

// Whether `job` may remove it: its own job is an earlier user of the same job directory, or has not touched
// it for `kLeftoverAge`.
bool is_leftover(const std::string& name, const Entry& found, uint64_t job, FileTime now);

// Removes it if it is one, and this user's. Blocks.
void clear_leftover(const BackingFile& directory, const std::string& name, uint64_t job);

}  // namespace cistern::fs
