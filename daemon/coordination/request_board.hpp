#pragma once

#include <filesystem>

#include "daemon/coordination/drain_request.hpp"
#include "transport/base/error.hpp"
#include "transport/base/time.hpp"

namespace cistern::daemon {

// The directory of --coordinate, with a file for each job that has something to upload. Nothing in it is
// trusted. All of this blocks.
class RequestBoard {
 public:
  // A request that has not been written again for this long is a dead job's.
  static constexpr Duration kExpiry = 5s;

  struct View {
    std::vector<DrainRequest> others;
    // 0 for none.
    Result<uint64_t> budget;
  };

  RequestBoard(std::filesystem::path directory, std::string name)
      : directory_(std::move(directory)), name_(std::move(name)) {}

  // Returns the store's time. It makes the directory if that is missing.
  [[nodiscard]] Result<double> post(const DrainRequest& request) const;
  void withdraw() const;
  // `now` is the store's time.
  [[nodiscard]] Result<View> read(double now) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::filesystem::path& directory() const { return directory_; }

 private:
  std::filesystem::path directory_;
  std::string name_;
};

}  // namespace cistern::daemon
