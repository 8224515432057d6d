#pragma once

#include <unistd.h>

#include <cstdint>
#include <span>
#include <utility>

#include "transport/base/error.hpp"

namespace cistern {

// The one owner of a file descriptor.
class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd() {
    if (fd_ >= 0) ::close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

  // Fills `buffer`, or stops at the end of the file. Returns the count.
  [[nodiscard]] Result<size_t> read_at(std::span<char> buffer, uint64_t offset) const {
    size_t done = 0;
    while (done < buffer.size()) {
      const ssize_t count =
          ::pread(fd_, &buffer[done], buffer.size() - done, static_cast<off_t>(offset + done));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return fail_errno("read");
      if (count > 0) done += count;
    }
    return done;
  }

  [[nodiscard]] Result<> write_at(std::span<const char> data, uint64_t offset) const {
    size_t done = 0;
    while (done < data.size()) {
      const ssize_t count = ::pwrite(fd_, &data[done], data.size() - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno != EINTR) return fail_errno("write");
      if (count > 0) done += count;
    }
    return {};
  }

 private:
  int fd_ = -1;
};

}  // namespace cistern
