#include "transport/ucx/log.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <set>

extern "C" {
#include <ucs/config/global_opts.h>
#include <ucs/debug/log_def.h>
}

#include "transport/base/synchronized.hpp"

namespace cistern::transport::ucx {
namespace {

constexpr size_t kLinesInWindow = 20;
constexpr Duration kWindow = 10s;
constexpr size_t kRememberedLines = 32;

class Reasons {
 public:
  // Returns whether it is worth showing.
  bool add(const std::string& line) {
    if (harmless_.contains(line)) return false;
    const Instant now = Clock::now();
    if (recent_.size() == kRememberedLines) recent_.pop_front();
    recent_.emplace_back(now, line);
    if (now > window_end_) {
      window_end_ = now + kWindow;
      shown_.clear();
    }
    return shown_.size() < kLinesInWindow && shown_.insert(line).second;
  }

  void excuse_since(Instant since) {
    for (; !recent_.empty() && recent_.back().first >= since; recent_.pop_back())
      harmless_.insert(recent_.back().second);
  }

  // Later lines are mostly consequences.
  std::string first_since(Instant since) {
    const auto first = std::ranges::find_if(recent_, [&](const auto& line) { return line.first >= since; });
    return first == recent_.end() ? "" : first->second;
  }

 private:
  std::deque<std::pair<Instant, std::string>> recent_;
  Instant window_end_;
  std::set<std::string> shown_;
  std::set<std::string> harmless_;
};

// Never destroyed, since UCX logs while the process exits.
Locked<Reasons> reasons() {
  static auto* const all = new Synchronized<Reasons>;
  return all->lock();
}

// What UCX_LOG_LEVEL has asked for.
std::atomic<ucs_log_level_t> asked_level;

std::string format_line(const char* format, va_list arguments) {
  std::array<char, 512> text{};
  va_list copy;
  va_copy(copy, arguments);
  std::vsnprintf(text.data(), text.size(), format, copy);
  va_end(copy);
  return text.data();
}

// UCX drops what is not a connection request, and says so only among its debugging messages.
void notice_garbage(const std::string& line) {
  // An accepted socket on which no whole request has come.
  constexpr std::string_view kUnintroduced = "state=17): remote peer ";
  const size_t found = line.find(kUnintroduced);
  if (found == std::string::npos) return;
  const std::string rest = line.substr(found + kUnintroduced.size());
  spdlog::warn("refused a peer {}: it does not speak this version of UCX", rest.substr(0, rest.find(' ')));
}

ucs_log_func_rc_t take_line(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                            ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                            const char* format, va_list arguments) {
  if (level == UCS_LOG_LEVEL_FATAL || level == UCS_LOG_LEVEL_PRINT) return UCS_LOG_FUNC_RC_CONTINUE;
  const bool is_warning = level <= UCS_LOG_LEVEL_WARN;
  if (level <= UCS_LOG_LEVEL_DIAG) {
    const std::string line = format_line(format, arguments);
    const bool is_shown = reasons()->add(line);
    if (is_shown) spdlog::info("UCX: {}", line);
    if (is_shown && is_warning) std::fprintf(stderr, "UCX: %s\n", line.c_str());
  } else if (std::string_view(format).contains("disconnected/rejected")) {
    notice_garbage(format_line(format, arguments));
  }
  // By itself UCX would print warnings on standard output, which programs parse.
  const bool goes_on = level <= asked_level && (!is_warning || *ucs_global_opts.log_file != '\0');
  return goes_on ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

void raise_level(ucs_log_level_t level) {
  if (ucs_global_opts.log_component.log_level < level)
    ::ucs_global_opts_set_value("LOG_LEVEL", ucs_log_level_names[level]);
}

}  // namespace

void capture_log() {
  static std::once_flag once;
  std::call_once(once, [] {
    asked_level = ucs_global_opts.log_component.log_level;
    ::ucs_log_push_handler(take_line);
    raise_level(UCS_LOG_LEVEL_DIAG);
  });
}

void capture_refusals() { raise_level(UCS_LOG_LEVEL_DEBUG); }

void note_success(Instant began) { reasons()->excuse_since(began); }

std::string with_logged_reason(std::string_view status, Instant since) {
  const std::string reason = reasons()->first_since(since);
  return reason.empty() ? std::string(status) : fmt::format("{} (UCX: {})", status, reason);
}

}  // namespace cistern::transport::ucx
