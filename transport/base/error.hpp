#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <expected>
#include <string>
#include <string_view>
#include <utility>

namespace cistern {

// What went wrong, where an errno would be ambiguous: the backing store can return any errno itself. The
// numbers cross the network.
enum class ErrorKind : uint16_t {
  // The errno says it all. It comes from a file system, or is meant for the program.
  kErrno,
  // The node does not hold the role that was asked for. Nothing was done, so the caller tries again.
  kWrongNode,
  // The peer can't be reached, or has not answered in time. The request may have been carried out.
  kUnreachable,
  kNoAnswer,
  // No intact copy of undrained data is left.
  kDataLost,
};

// A kind for Cistern's own decisions, an errno for programs, and a sentence for people. Ordinary answers such
// as ENOENT have no sentence.
struct Error {
  int code = EIO;
  std::string message;
  ErrorKind kind = ErrorKind::kErrno;

  static Error of(ErrorKind kind, std::string message = {});

  [[nodiscard]] std::string text() const;
};

template <class T = void>
using Result = std::expected<T, Error>;
using Failure = std::unexpected<Error>;

inline Failure fail(int code) { return Failure(Error{code, {}}); }

template <class... Args>
Failure fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

inline Failure fail(ErrorKind kind) { return Failure(Error::of(kind)); }

template <class... Args>
Failure fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error::of(kind, fmt::format(format, std::forward<Args>(args)...)));
}

// The same error in other words.
template <class... Args>
Failure fail(const Error& cause, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{cause.code, fmt::format(format, std::forward<Args>(args)...), cause.kind});
}

// The current errno, as "`what`: reason".
Failure fail_errno(std::string_view what);

template <class T>
bool failed_with(const Result<T>& result, int code) {
  return !result && result.error().code == code;
}

template <class T>
bool failed_with(const Result<T>& result, ErrorKind kind) {
  return !result && result.error().kind == kind;
}

inline bool is_unreachable(const Error& error) {
  return error.kind == ErrorKind::kUnreachable || error.kind == ErrorKind::kNoAnswer;
}

// Between nodes, or between a node and the backing store.
inline bool is_network_failure(const Error& error) {
  return is_unreachable(error) || error.code == ETIMEDOUT || error.code == EHOSTUNREACH;
}

inline bool is_out_of_space(const Error& error) { return error.code == ENOSPC || error.code == EDQUOT; }

std::string describe_errno(int code);

// A file name as one line of valid UTF-8: control characters, backslashes and stray bytes become \xNN.
std::string printable(std::string_view bytes);
std::string from_printable(std::string_view text);

}  // namespace cistern

#define CISTERN_PASTE_(a, b) a##b
#define CISTERN_PASTE(a, b) CISTERN_PASTE_(a, b)
#define CISTERN_UNWRAP(leave, name, ...) \
  auto name = (__VA_ARGS__);             \
  if (!name) leave ::cistern::Failure(std::move(name.error()))
#define CISTERN_TRY(leave, name, ...)         \
  do {                                        \
    CISTERN_UNWRAP(leave, name, __VA_ARGS__); \
  } while (false)
#define CISTERN_LET(leave, name, target, ...) \
  CISTERN_UNWRAP(leave, name, __VA_ARGS__);   \
  target = std::move(*name)

// TRY(f()) passes an error on. LET(auto x, f()) does so too, or binds the value. CO_ forms are for
// coroutines.
#define TRY(...) CISTERN_TRY(return, CISTERN_PASTE(tried_, __LINE__), __VA_ARGS__)
#define CO_TRY(...) CISTERN_TRY(co_return, CISTERN_PASTE(tried_, __LINE__), __VA_ARGS__)
#define LET(target, ...) CISTERN_LET(return, CISTERN_PASTE(tried_, __LINE__), target, __VA_ARGS__)
#define CO_LET(target, ...) CISTERN_LET(co_return, CISTERN_PASTE(tried_, __LINE__), target, __VA_ARGS__)
