#pragma once

#include <filesystem>

#include "test/simulation/fakes/dice.hpp"

// Caches are real files and a real RocksDB. This program takes the place of the C library's `fsync` and
// `fdatasync`, to learn what would outlast a power cut.
namespace cistern::simulation {

// Drops some or all of what has not been synced of the blobs and of the journal's log.
void cut_power(const std::filesystem::path& cache, Dice& dice);

// Flips a bit in each blob.
void damage_blobs(const std::filesystem::path& cache, Dice& dice);

void forget_syncs();

}  // namespace cistern::simulation
